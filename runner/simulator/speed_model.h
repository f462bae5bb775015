#pragma once

#include <vector>

#include "schedulers/cost/estimates.h"

namespace packrun {

/// How jobs behave in a simulation.
class SpeedModel {
 public:
  SpeedModel() = default;
  SpeedModel(const SpeedModel&) = delete;
  SpeedModel& operator=(const SpeedModel&) = delete;
  virtual ~SpeedModel() = default;

  /// What the kind truly costs there.
  virtual const Profile& costs(KindIndex kind, DeviceIndex device) const = 0;
  /// What its capture check reports.
  virtual const Profile& profile(KindIndex kind, DeviceIndex device) const {
    return costs(kind, device);
  }
  virtual double check_seconds(KindIndex kind, DeviceIndex device) const = 0;
  /// Of one job of each entry, on a GPU, over its speed alone.
  virtual std::vector<double> speeds(const Mix& mix, DeviceIndex device) const = 0;
  virtual bool can_keep_state(KindIndex /*kind*/) const { return true; }
};

}  // namespace packrun
