#include "runner/worker/running/graph_queue.h"

#include <algorithm>
#include <iostream>
#include <utility>

namespace packrun::worker {
namespace {

// Capturing costs about as much as two eager runs.
constexpr int64_t kLeastReplays = 3;
// A launch is one entry in CUDA's queue, however many steps it holds.
constexpr int kLeastLaunchLoad = 10;
constexpr int kMostLaunchLoad = 60;

}  // namespace

GraphQueue::GraphQueue(Steps& steps, Lane& lane, const ReplayTuning& tuning, Stacks* stacks)
    : plan_(&steps.job().plan),
      steps_(&steps),
      traits_(steps.traits()),
      lane_(&lane),
      tuning_(tuning),
      stacks_(stacks) {
  if (steps.python() != nullptr && tuning.uses_graphs) {
    guard_.emplace(steps, steps.sums().all().device(), tuning.replacing_phases);
  }
}

Segment GraphQueue::next_segment(const Timeline& timeline) const {
  Segment single = timeline.next_segment(1, traits_);
  if (const PythonCourse* python = steps_->python()) {
    single.defers_update = python->defers_update(single.phase, timeline.batches_done(single.phase));
    // A graph of several steps would not repay being captured again and again.
    if (python->has_unlike_steps(single.phase) ||
        (is_guarded(single.phase) && (left_in_stretch_ == 0 || guard_->generation() > 0))) {
      return single;
    }
  }
  if (!is_warm(single)) {
    return single;
  }
  const bool streams = steps_->feed(single.phase).streams();
  const Segment group =
      timeline.next_segment(group_size(tuning_, *plan_, traits_, single.phase, streams), traits_);
  return is_warm(group) ? group : single;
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

sdk::Tensors GraphQueue::submit(Segment segment, Timeline& timeline) {
  if (left_in_stretch_ == 0) {
    open(segment.phase, timeline);
    segment = next_segment(timeline);  // a whole group, unless Python has made its steps doubtful
  }
  steps_->stage({segment, timeline.batches_done(segment.phase), load_, tuning_.uses_graphs},
                *lane_);
  const auto run = [&] { return steps_->run(segment, *lane_); };
  const bool captures = is_to_be_captured(segment, timeline);
  const bool warms_up = !is_warm(segment);
  left_in_stretch_ -= segment.batches;
  warmed_up_.insert({segment.phase, 1, segment.rows});
  if (PythonCourse* python = steps_->python()) {
    python->expect(timeline.batches_done(segment.phase), captures);
  }
  if (captures) {
    capture(segment, guard_ ? guard_->for_capture(segment, *lane_) : run);
  }
  sdk::Tensors outputs;
  if (warms_up && guard_) {
    const int generation = guard_->generation();
    outputs = guard_->run(segment, *lane_);
    if (guard_->generation() != generation) {
      graphs_.clear();
      stacked_.reset();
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
  if (is_held() && queued_.size() == 1) {
    stop_holding();  // since the lane is idle
  }
  if (stacked_) {
    stacked_->check();
  }
  if (queued_.empty() || !lane_->has_reached(queued_.front().mark)) {
    return std::nullopt;
  }
  const Queued finished = queued_.front();
  queued_.pop_front();
  load_ -= finished.load;
  moved_at_ = Clock::now();
  return finished;
}

bool GraphQueue::is_held() {
  if (stacked_ && !stacked_->is_held() && std::exchange(lacks_mark_, false)) {
    queued_.back().mark = lane_->mark();
    if (stacked_->was_stacked() && !std::exchange(has_logged_stack_, true)) {
      std::cerr << "its steps are stacked with those of other jobs\n";
    }
  }
  return lacks_mark_;
}

void GraphQueue::stop_holding() {
  if (stacked_ && stacked_->is_held()) {
    stacked_->stop_waiting();
    stacked_->check();
  }
  is_held();
}

bool GraphQueue::must_open() const {
  return left_in_stretch_ == 0 && steps_->python() != nullptr &&
         steps_->python()->acts_between_steps();
}

void GraphQueue::open(Phase phase, const Timeline& timeline) {
  const int64_t first = timeline.batches_done(phase);
  const bool is_unsure = must_open() && steps_->python()->open(phase, first, timeline.stage_end());
  left_in_stretch_ = timeline.stage_end() - first;
  const kernels::SampleOrder& order = plan_->at(phase).order;
  ends_short_ = order.rows_in(timeline.stage_end() - 1) < order.batch_size;
  if (guard_) {
    guard_->open(phase, first, is_unsure);
  }
}

bool GraphQueue::is_warm(const Segment& segment) const {
  if (is_guarded(segment.phase)) {
    const bool has_last_full_batch = segment.batches >= left_in_stretch_ - (ends_short_ ? 1 : 0);
    return guard_->allows(segment) && !(has_last_full_batch && guard_->replaces_tensors(segment));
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

bool GraphQueue::is_for_stack(const Segment& segment) const {
  const Phase main = plan_->main_phase();
  // Batches from the host, or from a shared pass, are replaced on the belief that the step which
  // reads them is queued.
  return stacks_ != nullptr && !stacked_ && may_stack(*plan_) && !steps_->feed(main).streams() &&
         !traits_.method.starts_with(kSharedPassMethod) && segment.phase == main &&
         segment.rows == plan_->at(main).order.batch_size &&
         segment.batches == group_size(tuning_, *plan_, traits_, main, /*streams=*/false);
}

void GraphQueue::capture(const Segment& segment, const std::function<void()>& work) {
  if (!is_for_stack(segment)) {
    graphs_.emplace(segment, lane_->capture(work));
    return;
  }
  StackableGraph graph = lane_->capture_to_stack(work);
  graph.share_alone += share_outside_groups(*plan_, segment.batches);
  if (Stacks::width_for(graph) < 2) {
    graphs_.emplace(segment, std::move(graph.replay));
  } else {
    Stacks::Member& member = stacked_.emplace(*stacks_, *lane_, std::move(graph));
    graphs_.emplace(segment, [&member] { member.replay(); });
  }
}

void GraphQueue::push(const Segment& segment, bool is_set_up) {
  moved_at_ = queued_.empty() ? Clock::now() : moved_at_;
  const int load = traits_.needs_graph(segment.phase)
                       ? segment.batches
                       : std::clamp(segment.batches, kLeastLaunchLoad, kMostLaunchLoad);
  lacks_mark_ = stacked_ && stacked_->is_held();
  queued_.push_back({lacks_mark_ ? 0 : lane_->mark(), segment, is_set_up, load});
  load_ += load;
}

}  // namespace packrun::worker
