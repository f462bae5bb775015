#include "runner/worker/running/replay_tuning.h"

#include <algorithm>
#include <cmath>

namespace packrun::worker {
namespace {

// A graph holds about this much work, so that launching it costs little beside running it.
constexpr double kGraphSeconds = 0.001;
constexpr int kLargestGroup = 20;
constexpr int64_t kLeastGroupReplays = 16;
// What a lane holds, in its time alone, to ride out the host's quick work on other lanes.
constexpr double kQueuedSeconds = 0.008;
constexpr int kLeastQueuedBatches = 3;
constexpr int kMostQueuedBatches = 240;
// Before slow work, whose length is only estimated. CUDA blocks a thread that queues without end.
constexpr double kAbsenceMargin = 1.5;
constexpr int kMostBatchesForAbsence = 720;
// A fused launch is one entry in CUDA's queue, however many steps it holds.
constexpr int kLeastLaunchLoad = 10;
constexpr int kMostLaunchLoad = 60;
// Between validations that are closer, the host could not keep up with two lanes.
constexpr double kLeastOverlapSeconds = 0.0001;

int steps_in(double seconds, double step_seconds, int least, int most) {
  return static_cast<int>(std::clamp<double>(std::ceil(seconds / step_seconds), least, most));
}

/// The largest group near `wanted` that divides a stretch of batches, if there is one: batches
/// that are left over are replayed one by one.
int even_group(int wanted, int64_t stretch) {
  for (int group = wanted; group > wanted * 2 / 3; --group) {
    if (stretch % group == 0) {
      return group;
    }
  }
  return static_cast<int>(std::min<int64_t>(wanted, stretch));
}

}  // namespace

bool replays(const ReplayTuning& pace, const JobPlan& plan, Phase phase) {
  return pace.uses_graphs && !plan.predicts(phase) && !plan.is_fused(phase);
}

int group_size(const ReplayTuning& pace, const JobPlan& plan, Phase phase, bool streams) {
  if (streams || !(replays(pace, plan, phase) || plan.is_fused(phase))) {
    return 1;
  }
  const PhasePlan& batches = plan.at(phase);
  int64_t stretch = batches.order.samples / batches.order.batch_size;
  if (phase == Phase::training && plan.has(Phase::validation)) {
    stretch = std::min(stretch, plan.validate_every_steps);
  }
  if (plan.is_fused(phase)) {
    const int64_t launches = (stretch + plan.fused_steps - 1) / plan.fused_steps;
    return static_cast<int>((stretch + launches - 1) / launches);
  }
  const int most = steps_in(kGraphSeconds, pace.step_seconds, 1, kLargestGroup);
  return even_group(
      static_cast<int>(std::clamp<int64_t>(batches.batches / kLeastGroupReplays, 1, most)),
      stretch);
}

int queue_depth(const ReplayTuning& pace, double step_seconds, double absence_seconds) {
  if (!pace.uses_graphs) {
    return kLeastQueuedBatches;
  }
  const int usual =
      steps_in(kQueuedSeconds, pace.step_seconds, kLeastQueuedBatches, kMostQueuedBatches);
  return steps_in(absence_seconds * kAbsenceMargin, std::max(step_seconds, pace.step_seconds),
                  usual, kMostBatchesForAbsence);
}

int queue_load(const JobPlan& plan, Phase phase, int batches) {
  return plan.is_fused(phase) ? std::clamp(batches, kLeastLaunchLoad, kMostLaunchLoad) : batches;
}

bool gains_from_overlap(const ReplayTuning& pace, const JobPlan& plan) {
  return pace.may_overlap && plan.has(Phase::validation) &&
         pace.step_seconds * static_cast<double>(plan.validate_every_steps) >= kLeastOverlapSeconds;
}

void add_driving_costs(const ReplayTuning& pace, const JobPlan& plan, bool streams,
                       Profile& profile) {
  const Phase main = plan.main_phase();
  profile.host_seconds = replays(pace, plan, main) || plan.is_fused(main)
                             ? pace.launch_seconds / group_size(pace, plan, main, streams)
                             : pace.eager_seconds;
  profile.scoring_seconds *= plan.scoring_share;
  profile.setup_seconds = 0;
  for (const Phase phase : kPhases) {
    if (!plan.has(phase) || plan.is_fused(phase)) {
      continue;
    }
    // Beside its group, a phase captures a single step for the batches that are left over.
    const int group = group_size(pace, plan, phase, streams);
    const int captured = group > 1 ? group + 1 : 1;
    const double seconds =
        pace.eager_seconds + (replays(pace, plan, phase) ? captured * pace.capture_seconds : 0);
    profile.setup_seconds += phase == main ? seconds : seconds * kForwardShare;
  }
}

}  // namespace packrun::worker
