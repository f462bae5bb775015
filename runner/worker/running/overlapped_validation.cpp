#include "runner/worker/running/overlapped_validation.h"

namespace packrun::worker {

OverlappedValidation::OverlappedValidation(LoadedJob& job, AutogradSteps& stepper, Lane& main,
                                           const ReplayTuning& pace, MetricCollector& scorebook)
    : stepper_(&stepper),
      main_(&main),
      scorebook_(&scorebook),
      weights_(job.model, stepper.sums()),
      track_(job.plan, stepper, main.companion(), pace),
      cursor_(job.plan) {}

void OverlappedValidation::begin(Timeline& timeline, bool is_judged) {
  main_->follow(track_.lane());  // which may still be reading the last copy
  weights_.take();
  track_.lane().follow(*main_);
  cursor_ = timeline;
  is_queuing_ = true;
  timeline.skip_validation();
  scorebook_->begin_reading(timeline.due_milestone().value(), is_judged);
  timeline.pass_milestone();
}

Activity OverlappedValidation::advance(int depth, bool may_be_slow) {
  while (track_.take_finished()) {
  }
  if (!is_queuing_ || track_.load() >= depth) {
    return Activity::none;
  }
  track_.lane().enter();
  const StateCopy::StandIn stand_in(weights_);
  Activity activity = Activity::none;
  while (!cursor_.due_milestone()) {
    if (activity == Activity::slow || track_.load() >= depth) {
      return activity;
    }
    if (!stepper_->feed(Phase::validation).is_ready()) {
      starved_at_ = starved_at_.value_or(Clock::now());
      return activity;
    }
    starved_at_.reset();
    const Segment segment = track_.next_segment(cursor_);
    const bool is_slow = track_.is_slow(segment);
    if (is_slow && !may_be_slow) {
      return Activity::blocked;
    }
    track_.queue(segment, cursor_);
    activity = is_slow ? Activity::slow : Activity::quick;
  }
  scorebook_->finish_reading(track_.lane(), weights_.sums());
  cursor_.pass_milestone();
  is_queuing_ = false;
  return activity;
}

void OverlappedValidation::go_back(Timeline& timeline) const {
  weights_.put_back();
  timeline = cursor_;
}

}  // namespace packrun::worker
