#include "runner/worker/running/graph_queue.h"

#include <algorithm>

namespace packrun::worker {
namespace {

// Capturing costs about as much as two eager runs.
constexpr int64_t kLeastReplays = 3;
// A launch is one entry in CUDA's queue, however many steps it holds.
constexpr int kLeastLaunchLoad = 10;
constexpr int kMostLaunchLoad = 60;

}  // namespace

GraphQueue::GraphQueue(Steps& steps, Lane& lane, const ReplayTuning& tuning)
    : plan_(&steps.job().plan),
      steps_(&steps),
      traits_(steps.traits()),
      lane_(&lane),
      tuning_(tuning) {
  if (steps.python() != nullptr && tuning.uses_graphs) {
    guard_.emplace(steps, steps.sums().all().device());
  }
}

Segment GraphQueue::next_segment(const Timeline& timeline) const {
  Segment single = timeline.next_segment(1, traits_);
  if (const PythonCourse* python = steps_->python()) {
    single.defers_update = python->defers_update(single.phase, timeline.batches_done(single.phase));
    const bool has_unlike_steps = single.phase == Phase::training &&
                                  plan_->update.accumulation.is_used() &&
                                  steps_->job().model.has_python_optimizer();
    // A graph of several steps would not repay being captured again and again.
    if (has_unlike_steps ||
        (is_guarded(single.phase) && (left_in_stretch_ == 0 || guard_->generation() > 0))) {
      return single;
    }
  }
  if (!is_warm(single)) {
    return single;
  }
  const bool streams = steps_->feed(single.phase).streams();
  return timeline.next_segment(group_size(tuning_, *plan_, traits_, single.phase, streams),
                               traits_);
}

bool GraphQueue::is_slow(const Segment& segment) const {
  if (must_open() || (is_guarded(segment.phase) && (left_in_stretch_ == 0 || !is_warm(segment)))) {
    return true;
  }
  return !graphs_.contains(segment) && (!tuning_.uses_graphs || traits_.needs_graph(segment.phase));
}

double GraphQueue::slow_seconds(const Timeline& timeline) const {
  const Segment segment = next_segment(timeline);
  const double share = segment.phase == plan_->main_phase() ? 1 : kForwardShare;
  return share * segment.batches *
         (is_to_be_captured(segment, timeline) ? tuning_.capture_seconds : tuning_.eager_seconds);
}

sdk::Tensors GraphQueue::submit(const Segment& segment, Timeline& timeline) {
  if (left_in_stretch_ == 0) {
    open(segment.phase, timeline);
  }
  left_in_stretch_ -= segment.batches;
  steps_->stage({segment, timeline.batches_done(segment.phase), load_, tuning_.uses_graphs},
                *lane_);
  const auto run = [&] { return steps_->run(segment, *lane_); };
  const bool captures = is_to_be_captured(segment, timeline);
  const bool warms_up = !is_warm(segment);
  warmed_up_.insert({segment.phase, 1, segment.rows});
  if (PythonCourse* python = steps_->python()) {
    python->expect(timeline.batches_done(segment.phase), captures);
  }
  if (captures) {
    graphs_.emplace(segment, lane_->capture(run));
  }
  sdk::Tensors outputs;
  if (warms_up && guard_) {
    const int generation = guard_->generation();
    outputs = guard_->run(segment, *lane_);
    if (guard_->generation() != generation) {
      graphs_.clear();
    }
  } else if (const auto graph = graphs_.find(segment); graph != graphs_.end()) {
    graph->second();
  } else {
    outputs = run();
  }
  timeline.pass(segment);
  push(segment, captures || warms_up);
  return outputs;
}

std::optional<GraphQueue::Queued> GraphQueue::take_finished() {
  if (queued_.empty() || !lane_->has_reached(queued_.front().mark)) {
    return std::nullopt;
  }
  const Queued finished = queued_.front();
  queued_.pop_front();
  load_ -= finished.load;
  moved_at_ = Clock::now();
  return finished;
}

bool GraphQueue::must_open() const {
  return left_in_stretch_ == 0 && steps_->python() != nullptr &&
         steps_->python()->acts_between_steps();
}

void GraphQueue::open(Phase phase, const Timeline& timeline) {
  const int64_t first = timeline.batches_done(phase);
  const bool is_unsure = must_open() && steps_->python()->open(phase, first, timeline.stage_end());
  left_in_stretch_ = timeline.stage_end() - first;
  if (guard_) {
    guard_->open(phase, first, is_unsure);
  }
}

bool GraphQueue::is_warm(const Segment& segment) const {
  if (is_guarded(segment.phase)) {
    return guard_->allows(segment);
  }
  // Libraries set themselves up in the first step of each shape, which cannot be captured.
  return !traits_.needs_graph(segment.phase) ||
         warmed_up_.contains({segment.phase, 1, segment.rows});
}

bool GraphQueue::is_to_be_captured(const Segment& segment, const Timeline& timeline) const {
  return !graphs_.contains(segment) && is_warm(segment) &&
         replays(tuning_, *plan_, traits_, segment.phase) &&
         timeline.remaining_uses(segment) >= kLeastReplays;
}

void GraphQueue::push(const Segment& segment, bool is_set_up) {
  moved_at_ = queued_.empty() ? Clock::now() : moved_at_;
  const int load = traits_.needs_graph(segment.phase)
                       ? segment.batches
                       : std::clamp(segment.batches, kLeastLaunchLoad, kMostLaunchLoad);
  queued_.push_back({lane_->mark(), segment, is_set_up, load});
  load_ += load;
}

}  // namespace packrun::worker
