// How a job is driven: which steps share a graph, and how far ahead its lane is filled. It changes
// the speed and never the result.
#pragma once

#include <set>

#include "runner/worker/plan/job_plan.h"
#include "schedulers/cost/profile.h"

namespace packrun::worker {

/// What the capture check found for a kind of job. The times are of one step, and 0 without one.
struct ReplayTuning {
  bool uses_graphs = false;
  double step_seconds = 0;  ///< alone on the device
  // The driving thread's time to:
  double eager_seconds = 0;
  double capture_seconds = 0;
  double launch_seconds = 0;  ///< launch a graph and mark its end
  bool may_overlap = false;   ///< evaluation changes nothing, and works on a copy of the weights
  /// Those whose steps left tensors in Python's objects, and were seen to be replayed rightly.
  std::set<Phase> replacing_phases;
};

/// False if no graph is needed, and where each batch runs eagerly so that its outputs can be saved.
bool replays(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
             Phase phase);

/// The full batches that follow each other without a break.
int64_t stretch_of(const JobPlan& plan, Phase phase);

/// How many consecutive batches go into one graph or one launch.
int group_size(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
               Phase phase, bool streams);

/// Only compiled steps have kernels that can be stacked.
bool may_stack(const JobPlan& plan);

/// The time of a job's validation and left-over batches, over that of its main phase.
double share_outside_groups(const JobPlan& plan, int group);

/// How many batches a lane should hold, if each now takes `step_seconds` (0: not yet known) and
/// the driving thread is about to leave it for `absence_seconds`.
int queue_depth(const ReplayTuning& tuning, double step_seconds, double absence_seconds);

/// Whether validating beside the training that follows would save more than it costs.
bool gains_from_overlap(const ReplayTuning& tuning, const JobPlan& plan);

/// Fills in `host_seconds` and `setup_seconds`, and scales `scoring_seconds`. They differ between
/// the jobs of a kind.
void add_driving_costs(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
                       bool streams, Profile& profile);

}  // namespace packrun::worker
