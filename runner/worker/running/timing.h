// Ways to time a job's steps.
#pragma once

#include <functional>

#include "runner/worker/device/device.h"
#include "runner/worker/running/step_timer.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

struct Timing {
  double seconds = 0;       ///< until the lane has done the work
  double host_seconds = 0;  ///< until a call returns
  double data_seconds = 0;  ///< spent waiting for batches
};

/// The mean of `seconds`, and the median of `host_seconds`.
Timing time_calls(Lane& lane, int count, const std::function<void()>& call);

/// One full batch of the job's main phase, then one of the next if there is one. Validation stands
/// for scoring: the kernels are alike. Steps that need no graph come several at once.
std::vector<Segment> typical_segments(const Steps& steps);

/// Fills in the sizes, given the most that a step allocates.
void add_memory(const LoadedJob& job, int64_t peak_bytes, bool uses_graphs, Profile& profile);

/// Profiles a job that has a worker to itself, by running it eagerly. It is of no use afterwards.
Profile probe_eagerly(Steps& steps, Lane& lane, Device& device);

/// The profile of a job on the CPU, from the steps that it has run.
Profile profile_so_far(const Steps& steps, const StepTimer& timer);

/// How many times as many steps two copies of a job do on two lanes as one does alone. The
/// conditions are those of check_capture(), and the job's state is changed.
double time_pair(const Settings& settings, Steps& steps, Lane& lane, Device& device);

}  // namespace packrun::worker
