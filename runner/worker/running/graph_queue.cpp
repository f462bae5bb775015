#include "runner/worker/running/graph_queue.h"

namespace packrun::worker {
namespace {

// Capturing costs about as much as two eager runs.
constexpr int64_t kLeastReplays = 3;

}  // namespace

GraphQueue::GraphQueue(const JobPlan& plan, AutogradSteps& stepper, Lane& lane,
                       const ReplayTuning& pace)
    : plan_(&plan), stepper_(&stepper), lane_(&lane), pace_(pace) {}

Segment GraphQueue::next_segment(const Timeline& timeline) const {
  const Segment single = timeline.next_segment(1);
  return is_warm(single) ? timeline.next_segment(group_size(pace_, *plan_, single.phase,
                                                            stepper_->feed(single.phase).streams()))
                         : single;
}

bool GraphQueue::is_slow(const Segment& segment) const {
  return !graphs_.contains(segment) && !(pace_.uses_graphs && plan_->is_fused(segment.phase));
}

double GraphQueue::slow_seconds(const Timeline& timeline) const {
  const Segment segment = next_segment(timeline);
  const double share = segment.phase == plan_->main_phase() ? 1 : kForwardShare;
  return share * segment.batches *
         (is_to_be_captured(segment, timeline) ? pace_.capture_seconds : pace_.eager_seconds);
}

sdk::Tensors GraphQueue::queue(const Segment& segment, Timeline& timeline) {
  stepper_->feed(segment.phase).stage();
  const auto run = [&] { return stepper_->run(segment, *lane_); };
  const bool captures = is_to_be_captured(segment, timeline);
  const bool warms_up = !is_warm(segment);
  warmed_up_.insert({segment.phase, 1, segment.rows});
  if (captures) {
    graphs_.emplace(segment, lane_->capture(run));
  }
  sdk::Tensors outputs;
  if (const auto graph = graphs_.find(segment); graph != graphs_.end()) {
    graph->second();
  } else {
    outputs = run();
  }
  timeline.pass(segment);
  push(segment, captures || warms_up);
  return outputs;
}

void GraphQueue::await_lane() {
  push({.batches = 0}, true);
}

std::optional<GraphQueue::Queued> GraphQueue::take_finished() {
  if (queued_.empty() || !lane_->has_reached(queued_.front().mark)) {
    return std::nullopt;
  }
  const Queued finished = queued_.front();
  queued_.pop_front();
  load_ -= queue_load(*plan_, finished.segment.phase, finished.segment.batches);
  moved_at_ = Clock::now();
  return finished;
}

bool GraphQueue::is_warm(const Segment& segment) const {
  // Libraries set themselves up in the first step of each shape, which cannot be captured.
  return plan_->is_fused(segment.phase) || warmed_up_.contains({segment.phase, 1, segment.rows});
}

bool GraphQueue::is_to_be_captured(const Segment& segment, const Timeline& timeline) const {
  return !graphs_.contains(segment) && is_warm(segment) && replays(pace_, *plan_, segment.phase) &&
         timeline.remaining_uses(segment) >= kLeastReplays;
}

void GraphQueue::push(const Segment& segment, bool is_set_up) {
  moved_at_ = queued_.empty() ? Clock::now() : moved_at_;
  queued_.push_back({lane_->mark(), segment, is_set_up});
  load_ += queue_load(*plan_, segment.phase, segment.batches);
}

}  // namespace packrun::worker
