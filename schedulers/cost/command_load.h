// What is measured of a command from outside it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "schedulers/cost/profile.h"

namespace packrun {

struct CommandLoad {
  std::optional<double> busy;  ///< the share of the time in which a kernel runs on its GPU
  int64_t gpu_bytes = 0;
  int64_t host_bytes = 0;
  double cores = 0;
};

/// To the cost model and the cache, a command is one step of a job in a process of its own.
inline Profile profile_of(const CommandLoad& load, double seconds) {
  constexpr double kLeastSeconds = 1e-3;
  constexpr double kLeastBusy = 1e-3;  // a profile without kernel time has not been traced
  Profile profile{.fits_lane = false,
                  .step_seconds = std::max(seconds, kLeastSeconds),
                  .memory_bytes = load.gpu_bytes,
                  .state_bytes = load.host_bytes};
  profile.host_seconds = load.cores * profile.step_seconds;
  if (load.busy) {
    profile.kernels.push_back({.seconds = std::max(*load.busy, kLeastBusy) * profile.step_seconds});
  }
  return profile;
}

inline CommandLoad load_of(const Profile& profile) {
  CommandLoad load{.gpu_bytes = profile.memory_bytes,
                   .host_bytes = profile.state_bytes,
                   .cores = profile.host_seconds / profile.step_seconds};
  if (!profile.kernels.empty()) {
    load.busy = profile.kernels.front().seconds / profile.step_seconds;
  }
  return load;
}

}  // namespace packrun
