#pragma once

#include <optional>
#include <string>

#include "runner/keeper/gpu_meter.h"
#include "schedulers/cost/command_load.h"

namespace packrun::keeper {

/// Measures what this process's descendants take of the host, and perhaps of a GPU.
class LoadMeter {
 public:
  /// Before they start. With an empty `gpu_uuid` only the host is watched.
  explicit LoadMeter(const std::string& gpu_uuid);

  /// To be called about 20 times a second. Returns the load when it is first known, and then every
  /// few seconds.
  std::optional<CommandLoad> look(double seconds);

  /// For a command that has ended well, if its GPU's load has not been given yet.
  std::optional<CommandLoad> last_look(double seconds);

  bool has_gpu_load() const { return has_gpu_load_; }

 private:
  void look_at_gpu(double seconds);
  void look_at_host(double seconds);

  bool wants_gpu_load_;
  bool has_gpu_load_ = false;
  const nvml::Card* card_ = nullptr;
  std::optional<GpuMeter> gpu_;
  CommandLoad load_;
  double cpu_seconds_ = 0;
  double last_host_look_ = 0;
  double next_gpu_look_ = 0;
  double next_report_;
};

}  // namespace packrun::keeper
