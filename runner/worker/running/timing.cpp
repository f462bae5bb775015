#include "runner/worker/running/timing.h"

#include <algorithm>

#include "runner/worker/running/replay_tuning.h"
#include "runner/worker/trunk/trunk.h"

namespace packrun::worker {
namespace {

// A lane's cuBLAS workspaces, and the smallest blocks of its two memory pools.
constexpr int64_t kLaneBytes = int64_t{96} << 20;
constexpr double kProbedStepSeconds = 0.2;
constexpr double kProbedScoringSeconds = 0.05;
constexpr double kPairSeconds = 0.01;
constexpr int kMostTimedLaunchSteps = 128;
constexpr int kLeastPairSteps = 2;
constexpr int kMostPairSteps = 200;

/// Repeats a segment on the data as it comes for about `seconds`, in rounds that double, since a
/// GPU's time is known only when it is idle. `runs` counts them from one call to the next.
Timing time_eagerly(Steps& steps, Lane& lane, const Segment& segment, int64_t& runs, double seconds,
                    int least_runs) {
  BatchFeed& feed = steps.feed(segment.phase);
  const Stopwatch watch;
  Timing sum;
  int count = 0;
  for (int round = least_runs; round > 0;) {
    for (const int end = count + round;
         count < end && (count < least_runs || watch.seconds() < seconds); ++count, ++runs) {
      if (runs > 0 && runs % steps.job().plan.batches(segment.phase) == 0) {
        feed.seek(0);
      }
      const bool is_starved = !feed.is_ready();
      if (is_starved) {
        lane.wait();  // a wait for data costs nothing until the device is idle
      }
      const Stopwatch staging;
      feed.stage();
      sum.data_seconds += is_starved ? staging.seconds() : 0;
      const Stopwatch launching;
      steps.run(segment, lane);
      sum.host_seconds += launching.seconds();
    }
    lane.wait();
    sum.seconds = watch.seconds();
    round = static_cast<int>(std::clamp(seconds / sum.seconds - 1, 0.0, 1.0) * count);
  }
  count *= segment.batches;
  return {sum.seconds / count, sum.host_seconds / count, sum.data_seconds / count};
}

Profile eager_profile(const Steps& steps, const Timing& step, int64_t peak_bytes) {
  const LoadedJob& job = steps.job();
  Profile profile{.fits_lane = false,
                  .step_seconds = step.seconds,
                  .data_seconds = step.data_seconds,
                  .load_seconds = job.load_seconds};
  add_memory(job, peak_bytes, false, profile);
  if (peak_bytes == 0) {
    profile.memory_bytes = 0;  // The CPU cannot measure it.
  }
  add_driving_costs({.eager_seconds = step.host_seconds}, job.plan, steps.traits(), false, profile);
  profile.host_seconds = step.host_seconds;
  return profile;
}

Graph warm_up_and_capture(Steps& steps, Lane& lane, const Segment& segment) {
  const auto run = [&] { steps.run(segment, lane); };
  lane.enter();
  run();
  return [&lane, graph = lane.capture(run)] {
    lane.enter();
    graph();
  };
}

}  // namespace

Timing time_calls(Lane& lane, int count, const std::function<void()>& call) {
  std::vector<double> host_seconds(static_cast<size_t>(count));
  lane.wait();
  const Stopwatch whole;
  for (double& seconds : host_seconds) {
    const Stopwatch watch;
    call();
    seconds = watch.seconds();
  }
  lane.wait();
  const double mean = whole.seconds() / count;
  std::sort(host_seconds.begin(), host_seconds.end());
  return {mean, host_seconds[(host_seconds.size() - 1) / 2]};
}

std::vector<Segment> typical_segments(const Steps& steps) {
  const JobPlan& plan = steps.job().plan;
  std::vector<Segment> segments;
  for (const Phase phase : kPhases) {
    if (plan.has(phase) && segments.size() < 2) {
      const int batches = !steps.traits().needs_graph(phase) &&
                                  !steps.job().data->resident[plan.at(phase).split].empty()
                              ? std::min(steps.traits().steps_per_launch, kMostTimedLaunchSteps)
                              : 1;
      segments.push_back({phase, batches, plan.at(phase).order.batch_size});
    }
  }
  return segments;
}

void add_memory(const LoadedJob& job, int64_t peak_bytes, bool uses_graphs, Profile& profile) {
  const int copies = job.plan.has(Phase::training) ? job.plan.update.run_count() : 0;
  const int64_t unread_bytes = job.trunk ? job.trunk->skipped_bytes() : 0;
  int64_t frozen_bytes = 0;
  for (const sdk::NamedTensor& parameter : job.model.parameters()) {
    frozen_bytes += job.trunk && is_plain(parameter.tensor) ? bytes_of({parameter}) : 0;
  }
  const int64_t bytes = job.model.state_bytes();
  profile.state_bytes = bytes - unread_bytes +
                        std::max<int64_t>(0, bytes - std::max(frozen_bytes, unread_bytes)) * copies;
  profile.activation_bytes = peak_bytes;
  profile.memory_bytes =
      kLaneBytes * profile.streams + profile.state_bytes + peak_bytes * (uses_graphs ? 5 : 3) / 2;
  profile.memory_bytes += job.plan.compiles ? frozen_bytes / 2 : 0;  // their copy in bf16
  profile.memory_bytes += job.trunk ? unread_bytes + job.trunk->held_bytes() : 0;
}

Profile probe_eagerly(Steps& steps, Lane& lane, Device& device) {
  const JobPlan& plan = steps.job().plan;
  int64_t peak_bytes = 0;
  std::vector<Timing> timings;
  for (const Segment& segment : typical_segments(steps)) {
    int64_t runs = 0;
    const auto warm_up = [&] { time_eagerly(steps, lane, segment, runs, 0, 1); };
    peak_bytes = std::max(peak_bytes, device.peak_bytes_of(warm_up));
    timings.push_back(timings.empty()
                          ? time_eagerly(steps, lane, segment, runs, kProbedStepSeconds, 2)
                          : time_eagerly(steps, lane, segment, runs, kProbedScoringSeconds, 1));
  }
  Profile profile = eager_profile(steps, timings.front(), peak_bytes);
  profile.scoring_seconds =
      plan.scoring_batches() > 0 ? timings.back().seconds * plan.scoring_share : 0;
  return profile;
}

Profile profile_so_far(const Steps& steps, const StepTimer& timer) {
  const JobPlan& plan = steps.job().plan;
  const double step = timer.batch_seconds(plan.main_phase());
  const double data = timer.data_seconds();
  Profile profile = eager_profile(steps, {step, step - data, data}, 0);
  profile.scoring_seconds =
      std::max(timer.batch_seconds(Phase::validation), timer.batch_seconds(Phase::scoring));
  if (profile.scoring_seconds == 0 && plan.scoring_batches() > 0) {
    profile.scoring_seconds = (step - data) * kForwardShare + data;
  } else {
    profile.scoring_seconds *= plan.scoring_share;
  }
  return profile;
}

double time_pair(const Settings& settings, Steps& steps, Lane& lane, Device& device) {
  // The twin has a model of its own. Two lanes that raced on one model's buffers could leave an
  // index out of range, and would find each other's weights in the cache.
  const std::unique_ptr<Lane> twin_lane = device.make_lane();
  twin_lane->enter();
  const LoadedJob& job = steps.job();
  LoadedJob twin{job.data, job.plan, PluginModel(settings, job.plan, job.description())};
  twin.model.move_to(device.id());
  // If its data streams, it sees a batch of zeros.
  const std::unique_ptr<Steps> twin_steps = make_steps(twin, device);

  const Segment segment = typical_segments(steps).front();
  const Graph twin_step = warm_up_and_capture(*twin_steps, *twin_lane, segment);
  const Graph step = warm_up_and_capture(steps, lane, segment);
  twin_step();  // a graph's first launch uploads it
  twin_lane->wait();
  const int count = static_cast<int>(std::clamp<double>(
      kPairSeconds / time_calls(lane, 1, step).seconds, kLeastPairSteps, kMostPairSteps));

  const double alone = time_calls(lane, count, step).seconds;
  const Stopwatch watch;
  time_calls(lane, count, [&] {
    twin_step();
    step();
  });
  twin_lane->wait();
  return std::min(2.0, 2 * alone * count / watch.seconds());
}

}  // namespace packrun::worker
