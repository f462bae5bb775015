#include "runner/worker/training/running_job.h"

namespace packrun::worker {
namespace {

// Capturing costs about as much as two eager runs.
constexpr int64_t kLeastReplays = 3;

std::string outline_of(const JobPlan& plan) {
  std::string text;
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    text += phase ? c10::str(phase->order.samples, ",", phase->order.batch_size, ",",
                             phase->batches, ";")
                  : ";";
  }
  return plan.saves_predictions ? text + "predictions" : text;
}

}  // namespace

RunningJob::RunningJob(LoadedJob& job, Stepper& stepper, Lane& lane, Pace pace, Umpire umpire)
    : plan_(&job.plan),
      stepper_(&stepper),
      lane_(&lane),
      pace_(pace),
      timeline_(job.plan),
      scorebook_(job, stepper, lane),
      speedometer_(job.plan.main_phase()),
      umpire_(std::move(umpire)) {
  lane.seed(kernels::mix(plan_->seed, 2));  // apart from the numbers that made the weights
  for (const Phase phase : kPhases) {
    if (plan_->has(phase)) {
      group_sizes_[static_cast<size_t>(phase)] =
          group_size(pace, *plan_, phase, stepper.feed(phase).streams());
    }
  }
}

RunningJob::Activity RunningJob::advance(Leeway leeway) {
  Activity activity = Activity::none;
  // Once, so that a lane that drains as fast as it is filled cannot keep the others waiting.
  drain();
  const int depth =
      queue_depth(pace_, speedometer_.batch_seconds(plan_->main_phase()), leeway.absence_seconds);
  while (activity != Activity::slow && !timeline_.finished() && !scorebook_.diverged() &&
         queued_batches_ < depth) {
    const Umpire::Call call = call_on_training();
    if (call == Umpire::Call::wait) {
      break;
    }
    if (call == Umpire::Call::stop) {
      timeline_.end_training();
      continue;
    }
    if (activity == Activity::none) {
      lane_->enter();
    }
    if (const std::optional<Milestone> milestone = timeline_.due_milestone()) {
      scorebook_.queue_reading(*milestone);
      timeline_.pass_milestone();
      activity = Activity::quick;
      continue;
    }
    const Segment segment = next_segment();
    if (!stepper_->feed(segment.phase).is_ready()) {
      if (queued_.empty()) {
        speedometer_.starve();
      }
      break;
    }
    const bool is_slow = !graphs_.contains(segment);
    if (is_slow && !leeway.may_be_slow) {
      return Activity::blocked;
    }
    queue(segment);
    activity = is_slow ? Activity::slow : Activity::quick;
  }
  return activity;
}

Umpire::Call RunningJob::call_on_training() {
  if (!umpire_.is_watching() || !timeline_.has_just_validated()) {
    return Umpire::Call::go_on;
  }
  // A step that was queued before the reading is in would change the weights that the job ends
  // with, and how many were queued would be a matter of timing.
  return scorebook_.is_waiting() ? Umpire::Call::wait : umpire_.call(scorebook_.history());
}

JobState RunningJob::final_state() const {
  if (scorebook_.diverged()) {
    return JobState::diverged;
  }
  return timeline_.has_ended_training_early() ? JobState::stopped : JobState::done;
}

void RunningJob::drain() {
  for (; !queued_.empty() && lane_->has_reached(queued_.front().mark); queued_.pop_front()) {
    queued_batches_ -= queued_.front().segment.batches;
    speedometer_.complete(queued_.front().segment, queued_.front().is_set_up);
    moved_at_ = Clock::now();
  }
}

double RunningJob::slow_seconds() const {
  const Segment segment = next_segment();
  const double share = segment.phase == plan_->main_phase() ? 1 : kForwardShare;
  return share * segment.batches *
         (is_to_be_captured(segment) ? pace_.capture_seconds : pace_.eager_seconds);
}

Snapshot RunningJob::snapshot() const {
  Snapshot snapshot;
  snapshot.bookmark.plan = outline_of(*plan_);
  snapshot.bookmark.position = timeline_.position();
  snapshot.bookmark.generator = lane_->generator_state();
  stepper_->add_to(snapshot);
  scorebook_.add_to(snapshot);
  return snapshot;
}

void RunningJob::resume(Snapshot snapshot) {
  lane_->enter();
  lane_->set_generator_state(snapshot.bookmark.generator);
  timeline_.move_to(snapshot.bookmark.position);
  speedometer_ = Speedometer(plan_->main_phase(), timeline_.batches_done(plan_->main_phase()));
  stepper_->resume(snapshot.bookmark);
  scorebook_.resume(std::move(snapshot));
}

JobProgress RunningJob::report_progress() {
  JobProgress progress = speedometer_.report();
  progress.fraction = fraction_done();
  // After its last step a job only scores.
  progress.is_steady = progress.is_steady && !timeline_.has_ended_training_early() &&
                       progress.steps_done < plan_->at(plan_->main_phase()).batches;
  return progress;
}

Segment RunningJob::next_segment() const {
  const Segment single = timeline_.next_segment(1);
  return is_warm(single) ? timeline_.next_segment(group_sizes_[static_cast<size_t>(single.phase)])
                         : single;
}

bool RunningJob::is_warm(const Segment& segment) const {
  // Libraries set themselves up in the first step of each shape, which cannot be captured.
  return warmed_up_.contains({segment.phase, 1, segment.rows});
}

bool RunningJob::is_to_be_captured(const Segment& segment) const {
  return !graphs_.contains(segment) && is_warm(segment) && replays(pace_, *plan_, segment.phase) &&
         timeline_.remaining_uses(segment) >= kLeastReplays;
}

void RunningJob::queue(const Segment& segment) {
  speedometer_.feed(segment.phase);
  stepper_->feed(segment.phase).stage();
  const auto run = [&] { return stepper_->run(segment, lane_->kernels()); };
  const bool captures = is_to_be_captured(segment);
  const bool warms_up = warmed_up_.insert({segment.phase, 1, segment.rows}).second;
  if (captures) {
    graphs_.emplace(segment, lane_->capture(run));
  }
  if (const auto graph = graphs_.find(segment); graph != graphs_.end()) {
    graph->second();
  } else if (const sdk::Tensors outputs = run(); plan_->predicts(segment.phase)) {
    scorebook_.queue_predictions(outputs);
  }
  if (captures || warms_up) {
    speedometer_.disturb();
  }
  timeline_.pass(segment);
  moved_at_ = queued_.empty() ? Clock::now() : moved_at_;
  queued_.push_back({lane_->mark(), segment, captures || warms_up});
  queued_batches_ += segment.batches;
}

}  // namespace packrun::worker
