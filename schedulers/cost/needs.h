// What the scheduler is told of jobs and devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "schedulers/cost/index.h"
#include "schedulers/cost/profile.h"

namespace packrun {

/// A GPU, or one rank's share of a host's cores.
struct DeviceSpec {
  std::optional<GpuSpec> gpu;
  int cores = 1;           ///< for a GPU, how many processes may drive it at once
  int64_t host_bytes = 0;  ///< its share of the host's memory; 0 if that is not known
  // For a GPU.
  int node = 0;               ///< equal for those that one process can use together
  int64_t taken_bytes = 0;    ///< of its memory, by others or by the other shards of the card
  bool is_exclusive = false;  ///< it admits one process
};

/// The length of a job, or of a part of one.
struct Work {
  double steps = 0;            ///< batches, for an `eval` job
  double scoring_batches = 0;  ///< between and after those

  Work operator*(double share) const { return {steps * share, scoring_batches * share}; }
  auto operator<=>(const Work&) const = default;
};

struct JobNeeds {
  KindIndex kind = 0;
  size_t dataset = 0;
  int64_t dataset_bytes = 0;
  bool on_gpu = false;
  bool may_use_cpu = false;  ///< although it is `on_gpu`, if that ends the run sooner
  bool may_share = true;
  bool own_process = false;  ///< even if its kind's profile fits a lane
  int threads = 1;
  Work work;
  /// It shares a GPU only within this. Suspects of a fault get their own.
  size_t isolation_group = 0;
  bool is_command = false;
  bool uses_mps = false;
  int gpus = 0;  ///< that it gets whole, if it asks for a number
  /// Equal for jobs that may give one frozen trunk the same batches; otherwise 0.
  size_t trunk_batches = 0;

  bool takes_any_company() const { return may_share && isolation_group == 0; }
  auto operator<=>(const JobNeeds&) const = default;
};

/// A data set stays on a GPU if it takes at most this share of the memory; otherwise it streams.
inline constexpr double kResidentShare = 0.4;
/// Jobs may fill this share of it. The rest is for the CUDA context and the allocator's fragments.
inline constexpr double kUsableMemoryShare = 0.9;

inline double usable_gpu_bytes(const DeviceSpec& device) {
  return kUsableMemoryShare *
         static_cast<double>(device.gpu.value().memory_bytes - device.taken_bytes);
}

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
