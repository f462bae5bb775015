#pragma once

#include <vector>

#include "schedulers/cost/estimates.h"

namespace packrun {

/// How jobs behave in a simulation.
class Physics {
 public:
  Physics() = default;
  Physics(const Physics&) = delete;
  Physics& operator=(const Physics&) = delete;
  virtual ~Physics() = default;

  /// What the kind truly costs there.
  virtual const Profile& costs(size_t kind, DeviceIndex device) const = 0;
  /// What its trial reports.
  virtual const Profile& profile(size_t kind, DeviceIndex device) const {
    return costs(kind, device);
  }
  virtual double trial_seconds(size_t kind, DeviceIndex device) const = 0;
  /// Of one job of each entry, on a GPU, over its speed alone.
  virtual std::vector<double> speeds(const Mix& mix, DeviceIndex device) const = 0;
  virtual bool can_keep_state(size_t /*kind*/) const { return true; }
};

}  // namespace packrun
