#include "runner/worker/running/replay_tuning.h"

#include <algorithm>
#include <cmath>

namespace packrun::worker {
namespace {

// A graph holds about this much work, so that launching it costs little beside running it.
constexpr double kGraphSeconds = 0.001;
// Steps so short may be stacked, and the lanes of a stack meet before and after each launch.
constexpr double kLongestStackedStepSeconds = 0.0005;
constexpr double kStackedGraphSeconds = 0.004;
// A stack is built anew when a job joins it and when it leaves.
constexpr int64_t kLeastStackedBatches = 2000;
constexpr int kLargestGroup = 20;
constexpr int64_t kLeastGroupReplays = 16;
// What a lane holds, in its time alone, to ride out the host's quick work on other lanes.
constexpr double kQueuedSeconds = 0.008;
constexpr int kLeastQueuedBatches = 3;
constexpr int kMostQueuedBatches = 240;
// Before slow work, whose length is only estimated. CUDA blocks a thread that queues without end.
constexpr double kAbsenceMargin = 1.5;
constexpr int kMostBatchesForAbsence = 720;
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

int group_among(int64_t batches, const ReplayTuning& tuning, const JobPlan& plan,
                const StepTraits& traits, Phase phase, bool streams) {
  if (streams || (traits.needs_graph(phase) && !replays(tuning, plan, traits, phase))) {
    return 1;
  }
  const int64_t stretch = stretch_of(plan, phase);
  if (!traits.needs_graph(phase)) {
    const int64_t launches = (stretch + traits.steps_per_launch - 1) / traits.steps_per_launch;
    return static_cast<int>((stretch + launches - 1) / launches);
  }
  const bool is_for_stack = may_stack(plan) && phase == plan.main_phase() &&
                            tuning.step_seconds < kLongestStackedStepSeconds;
  const int most = steps_in(is_for_stack ? kStackedGraphSeconds : kGraphSeconds,
                            tuning.step_seconds, 1, kLargestGroup);
  return even_group(static_cast<int>(std::clamp<int64_t>(batches / kLeastGroupReplays, 1, most)),
                    stretch);
}

}  // namespace

int64_t stretch_of(const JobPlan& plan, Phase phase) {
  const int64_t pass = plan.at(phase).order.samples / plan.at(phase).order.batch_size;
  if (phase != Phase::training || !plan.has(Phase::validation)) {
    return pass;
  }
  return std::min(pass,
                  plan.update.accumulation.batches_in(std::min(pass, plan.validate_every_steps)));
}

bool replays(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
             Phase phase) {
  return tuning.uses_graphs && !plan.predicts(phase) && traits.needs_graph(phase);
}

int group_size(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
               Phase phase, bool streams) {
  return group_among(plan.batches(phase), tuning, plan, traits, phase, streams);
}

bool may_stack(const JobPlan& plan) {
  return plan.compiles && plan.may_fuse && plan.batches(plan.main_phase()) >= kLeastStackedBatches;
}

double share_outside_groups(const JobPlan& plan, int group) {
  const int64_t stretch = std::max<int64_t>(stretch_of(plan, plan.main_phase()), 1);
  double share = static_cast<double>(stretch % group) / static_cast<double>(stretch);
  if (plan.has(Phase::training) && plan.has(Phase::validation)) {
    share += kForwardShare *
             static_cast<double>(plan.at(Phase::validation).order.batches_per_pass()) /
             static_cast<double>(plan.update.accumulation.batches_in(plan.validate_every_steps));
  }
  return share;
}

int queue_depth(const ReplayTuning& tuning, double step_seconds, double absence_seconds) {
  if (!tuning.uses_graphs) {
    return kLeastQueuedBatches;
  }
  const int usual =
      steps_in(kQueuedSeconds, tuning.step_seconds, kLeastQueuedBatches, kMostQueuedBatches);
  return steps_in(absence_seconds * kAbsenceMargin, std::max(step_seconds, tuning.step_seconds),
                  usual, kMostBatchesForAbsence);
}

bool gains_from_overlap(const ReplayTuning& tuning, const JobPlan& plan) {
  // The next step's rate would depend on the validation.
  return tuning.may_overlap && plan.has(Phase::validation) &&
         plan.update.schedule.shape != kernels::Schedule::Shape::plateau &&
         tuning.step_seconds * static_cast<double>(plan.validate_every_steps) >=
             kLeastOverlapSeconds;
}

void add_driving_costs(const ReplayTuning& tuning, const JobPlan& plan, const StepTraits& traits,
                       bool streams, Profile& profile) {
  const Phase main = plan.main_phase();
  // The profile of a short trial also stands for the long jobs of its kind.
  const int64_t many = kLargestGroup * kLeastGroupReplays;
  profile.host_seconds =
      replays(tuning, plan, traits, main) || !traits.needs_graph(main)
          ? tuning.launch_seconds / group_among(many, tuning, plan, traits, main, streams)
          : tuning.eager_seconds;
  profile.scoring_seconds *= plan.scoring_share;
  profile.setup_seconds = 0;
  for (const Phase phase : kPhases) {
    if (!plan.has(phase) || !traits.needs_graph(phase)) {
      continue;
    }
    // Beside its group, a phase captures a single step for the batches that are left over.
    const int group = group_size(tuning, plan, traits, phase, streams);
    const int captured = group > 1 ? group + 1 : 1;
    const double seconds =
        tuning.eager_seconds +
        (replays(tuning, plan, traits, phase) ? captured * tuning.capture_seconds : 0);
    profile.setup_seconds += phase == main ? seconds : seconds * kForwardShare;
  }
}

}  // namespace packrun::worker
