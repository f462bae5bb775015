#pragma once

#include <map>
#include <optional>

#include "runner/coordinator/workload.h"
#include "runner/simulator/speed_model.h"

namespace packrun {

/// Jobs behave as their profiles and the cost model say. It is for planning, and can prove nothing
/// about either.
class PredictedSpeeds final : public SpeedModel {
 public:
  explicit PredictedSpeeds(const Workload& workload);

  /// Needed for each type of device that the kind may run on. A capture check that was not timed is
  /// estimated.
  void add(KindIndex kind, DeviceIndex device, const Profile& profile,
           std::optional<double> check_seconds);

  const Profile& costs(KindIndex kind, DeviceIndex device) const override;
  double check_seconds(KindIndex kind, DeviceIndex device) const override;
  std::vector<double> speeds(const Mix& mix, DeviceIndex device) const override;

 private:
  struct Known {
    Profile profile;
    double check_seconds = 0;
  };

  Estimates estimates_;
  std::vector<GpuTypeIndex> types_;  ///< of each device
  std::map<std::pair<KindIndex, GpuTypeIndex>, Known> known_;
};

}  // namespace packrun
