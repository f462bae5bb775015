#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "runner/support/nvml.h"

namespace packrun::keeper {

/// Tells from a whole GPU's readings what the one command on it takes, as soon as that is clear. A
/// script first imports with an idle GPU, and then warms up with its memory growing.
class GpuMeter {
 public:
  /// `idle_bytes` were in use before the command started.
  explicit GpuMeter(int64_t idle_bytes) : idle_bytes_(idle_bytes) {}

  /// `seconds` count from the command's start.
  void add(double seconds, const nvml::Reading& reading);

  /// Nothing while it is too early to say.
  std::optional<double> settled_busy() const;

  /// Over the last few seconds, from its first use of the GPU on. Nothing if NVML does not say.
  std::optional<double> mean_busy() const;

  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Sample {
    double seconds = 0;
    double busy = 0;
    int64_t bytes = 0;
  };

  std::optional<double> steady_busy() const;

  int64_t idle_bytes_;
  int64_t peak_bytes_ = 0;
  std::optional<double> first_use_;
  std::deque<Sample> recent_;
};

}  // namespace packrun::keeper
