// Predicts what sharing a GPU gains, from profiles of jobs that ran alone.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "schedulers/cost/profile.h"

namespace packrun {

/// How many of a kernel's blocks one multiprocessor holds at once; at least 1.
int resident_blocks(const KernelRecord& kernel, const GpuSpec& gpu);

/// What the model keeps of a profile. It is small, and cheap to predict from. Shares are of the
/// job's time when it runs alone. docs/internals/cost-model.md explains the terms.
struct JobCost {
  bool fits_lane = true;
  /// The share for which it shuts other jobs out of the GPU. Below 1 for a job on a lane.
  double hold = 0;
  double load = 0;    ///< the share of the multiprocessors' capacity that it uses
  double busy = 0;    ///< the share in which one of its kernels runs
  double delay = 0;   ///< the share that its kernels' starts can lose behind others' blocks
  double host = 0;    ///< the share of the driving thread that it takes
  double memory = 0;  ///< the share of the memory's bandwidth that it takes, if nothing is cached
  double working_bytes = 0;
  double speed_in_turn = 1;  ///< with its branches on one stream, as in a crowd
  bool is_fused = false;     ///< it keeps its multiprocessors, and so waits for no other job's hold
};

/// Unknown for a profile with neither a trace nor a timed trial.
std::optional<JobCost> job_cost(const Profile& profile, const GpuSpec& gpu);

/// Some copies of one kind of job.
struct Members {
  const JobCost* cost = nullptr;
  int count = 1;
};

/// The speed of one job of each of `members`, when all share a GPU, as a share of its speed alone.
/// The gain over running in turn is the sum of count x speed.
std::vector<double> predicted_speeds(std::span<const Members> members, const GpuSpec& gpu);

}  // namespace packrun
