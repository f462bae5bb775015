#pragma once

#include <string>
#include <vector>

#include "runner/cluster/devices.h"
#include "runner/simulator/simulator.h"

namespace packrun::test {

inline constexpr int64_t kGigabyte = int64_t{1} << 30;

/// A workload of h100-colocation.json, and the errors to inject into it.
struct Kind {
  std::string workload;
  int64_t memory_bytes = kGigabyte;
  double slowdown_factor = 1;  ///< on the measured slowdown beside others
  double profile_factor = 1;   ///< on the step's time that its capture check reports
  bool fits_lane = true;
  bool can_keep_state = true;
  int blocks_factor = 1;  ///< on those of the kernels in its trace, as if most only waited
};

/// Speeds that were measured on an H100, never the cost model's. Copies and pairs go exactly as
/// measured; in a larger mix, the slowdowns from each kind add up.
///
/// A GPU with fewer multiprocessors is slower in proportion, and a CPU 5 times slower.
class MeasuredSpeeds final : public SpeedModel {
 public:
  MeasuredSpeeds(std::vector<Kind> kinds, const std::vector<OwnedDevice>& devices);

  const Profile& costs(KindIndex kind, DeviceIndex device) const override;
  const Profile& profile(KindIndex kind, DeviceIndex device) const override;
  double check_seconds(KindIndex kind, DeviceIndex device) const override;
  std::vector<double> speeds(const Mix& mix, DeviceIndex device) const override;
  bool can_keep_state(KindIndex kind) const override { return kinds_[kind].can_keep_state; }

 private:
  std::vector<Kind> kinds_;
  std::vector<std::vector<Profile>> costs_;  ///< by device, then kind
  std::vector<std::vector<Profile>> profiles_;
};

std::vector<std::string> measured_workloads();
double measured_step_seconds(const std::string& workload);

}  // namespace packrun::test
