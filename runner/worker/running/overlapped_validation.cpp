#include "runner/worker/running/overlapped_validation.h"

namespace packrun::worker {

OverlappedValidation::OverlappedValidation(Steps& steps, Lane& main, const ReplayTuning& tuning,
                                           MetricCollector& collector)
    : steps_(&steps),
      main_(&main),
      collector_(&collector),
      weights_(steps.job().model, steps.sums().all()),
      queue_(steps, main.companion(), tuning),
      cursor_(steps.job().plan) {}

void OverlappedValidation::begin(Timeline& timeline, bool needs_decision) {
  main_->follow(queue_.lane());  // which may still be reading the last copy
  steps_->use_averaged_weights(true);
  weights_.take();
  queue_.lane().follow(*main_);
  cursor_ = timeline;
  is_queuing_ = true;
  timeline.skip_validation();
  collector_->begin_reading(timeline.due_milestone().value(), needs_decision);
  timeline.pass_milestone();
}

Activity OverlappedValidation::advance(int depth, bool may_be_slow) {
  while (queue_.take_finished()) {
  }
  if (!is_queuing_ || queue_.load() >= depth) {
    return Activity::none;
  }
  queue_.lane().enter();
  const auto on_copy = weights_.swap_in();
  Activity activity = Activity::none;
  while (!cursor_.due_milestone()) {
    if (activity == Activity::slow || queue_.load() >= depth) {
      return activity;
    }
    if (!steps_->feed(Phase::validation).is_ready()) {
      starved_at_ = starved_at_.value_or(Clock::now());
      return activity;
    }
    starved_at_.reset();
    const Segment segment = queue_.next_segment(cursor_);
    const bool is_slow = queue_.is_slow(segment);
    if (is_slow && !may_be_slow) {
      return Activity::blocked;
    }
    queue_.submit(segment, cursor_);
    activity = is_slow ? Activity::slow : Activity::quick;
  }
  collector_->finish_reading(queue_.lane(), weights_.sums());
  cursor_.pass_milestone();
  is_queuing_ = false;
  return activity;
}

void OverlappedValidation::go_back(Timeline& timeline) const {
  steps_->use_averaged_weights(true);  // which is what the copy holds
  weights_.put_back();
  timeline = cursor_;
}

}  // namespace packrun::worker
