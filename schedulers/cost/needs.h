// What the scheduler is told of jobs and devices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "schedulers/cost/profile.h"

namespace packrun {

using JobIndex = size_t;
using DeviceIndex = size_t;

/// A GPU, or one rank's share of a host's cores.
struct DeviceSpec {
  std::optional<GpuSpec> gpu;
  int cores = 1;  ///< for a GPU, how many processes may drive it at once
};

/// The length of a job, or of a part of one.
struct Work {
  double steps = 0;            ///< batches, for an `eval` job
  double scoring_batches = 0;  ///< between and after those

  Work operator*(double share) const { return {steps * share, scoring_batches * share}; }
  auto operator<=>(const Work&) const = default;
};

struct JobNeeds {
  size_t kind = 0;  ///< jobs of one kind share a profile; kinds are numbered from 0
  size_t dataset = 0;
  int64_t dataset_bytes = 0;
  bool on_gpu = false;
  bool may_use_cpu = false;  ///< although it is `on_gpu`, if that ends the run sooner
  bool may_share = true;
  bool own_process = false;  ///< even if its kind's profile fits a lane
  int threads = 1;
  Work work;
  size_t circle = 0;  ///< it shares a GPU only within this; suspects of a fault get their own

  bool takes_any_company() const { return may_share && circle == 0; }
  auto operator<=>(const JobNeeds&) const = default;
};

inline size_t count_kinds(const std::vector<JobNeeds>& jobs) {
  size_t count = 0;
  for (const JobNeeds& job : jobs) {
    count = std::max(count, job.kind + 1);
  }
  return count;
}

/// A data set stays on a GPU if it takes at most this share of the memory; otherwise it streams.
inline constexpr double kResidentShare = 0.4;
/// Jobs may fill this share of it. The rest is for the CUDA context and the allocator's fragments.
inline constexpr double kUsableMemoryShare = 0.9;

/// About how long a new worker takes to load LibTorch and open its device.
inline constexpr double kWorkerStartSeconds = 2;
/// About how fast data sets and saved states are read and written.
inline constexpr double kFileBytesPerSecond = 500e6;

/// A step alone, with its wait for data.
inline double whole_step_seconds(const Profile& profile) {
  return profile.step_seconds + (profile.fits_lane ? profile.data_seconds : 0);
}

inline double seconds_alone(const Work& work, const Profile& profile) {
  return work.steps * whole_step_seconds(profile) + work.scoring_batches * profile.scoring_seconds;
}

}  // namespace packrun
