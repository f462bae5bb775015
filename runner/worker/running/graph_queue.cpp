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
      tuning_(tuning) {}

Segment GraphQueue::next_segment(const Timeline& timeline) const {
  const Segment single = timeline.next_segment(1, traits_);
  if (!is_warm(single)) {
    return single;
  }
  const bool streams = steps_->feed(single.phase).streams();
  return timeline.next_segment(group_size(tuning_, *plan_, traits_, single.phase, streams),
                               traits_);
}

bool GraphQueue::is_slow(const Segment& segment) const {
  return !graphs_.contains(segment) && (!tuning_.uses_graphs || traits_.needs_graph(segment.phase));
}

double GraphQueue::slow_seconds(const Timeline& timeline) const {
  const Segment segment = next_segment(timeline);
  const double share = segment.phase == plan_->main_phase() ? 1 : kForwardShare;
  return share * segment.batches *
         (is_to_be_captured(segment, timeline) ? tuning_.capture_seconds : tuning_.eager_seconds);
}

sdk::Tensors GraphQueue::submit(const Segment& segment, Timeline& timeline) {
  steps_->feed(segment.phase).stage();
  const auto run = [&] { return steps_->run(segment, *lane_); };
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

bool GraphQueue::is_warm(const Segment& segment) const {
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
