#include "runner/worker/running/running_job.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace packrun::worker {
namespace {

std::string outline_of(const JobPlan& plan) {
  std::string text;
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    text += phase ? c10::str(phase->order.samples, ",", phase->order.batch_size, ",",
                             phase->batches, ";")
                  : ";";
  }
  return text + (plan.saves_predictions ? "predictions" : "") +
         (plan.fused_steps > 0 ? ";fused" : "");
}

bool is_about_to_score(const Timeline& timeline) {
  return timeline.position().stage == Timeline::Stage::scoring &&
         timeline.batches_done(Phase::scoring) == 0;
}

}  // namespace

RunningJob::RunningJob(LoadedJob& job, AutogradSteps& stepper, Lane& lane, ReplayTuning pace,
                       EarlyStopper umpire)
    : job_(&job),
      plan_(&job.plan),
      stepper_(&stepper),
      lane_(&lane),
      pace_(pace),
      timeline_(job.plan),
      scorebook_(job, stepper, lane, umpire.objective()),
      speedometer_(job.plan.main_phase()),
      umpire_(std::move(umpire)),
      track_(job.plan, stepper, lane, pace) {
  lane.seed(kernels::mix(plan_->seed, 2));  // apart from the numbers that made the weights
}

Activity RunningJob::advance(TurnBudget leeway) {
  // Once, so that a lane that drains as fast as it is filled cannot keep the others waiting.
  take_stock();
  const int depth =
      queue_depth(pace_, speedometer_.batch_seconds(plan_->main_phase()), leeway.absence_seconds);
  const Activity activity = fill_lane(leeway, depth);
  const bool may_be_slow = leeway.may_be_slow && activity != Activity::slow;
  return side_ ? std::max(activity, side_->advance(depth, may_be_slow)) : activity;
}

Activity RunningJob::fill_lane(TurnBudget leeway, int depth) {
  Activity activity = Activity::none;
  while (activity != Activity::slow && !timeline_.finished() && !scorebook_.diverged() &&
         track_.load() < depth) {
    const EarlyStopper::Call call = call_on_training();
    if (call == EarlyStopper::Call::wait) {
      break;
    }
    if (call == EarlyStopper::Call::stop) {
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
    if (timeline_.is_about_to_validate()) {
      if (!place_validation(leeway.has_room)) {
        break;
      }
      if (side_) {
        activity = Activity::quick;
        continue;
      }
    }
    const Segment segment = track_.next_segment(timeline_);
    if (!stepper_->feed(segment.phase).is_ready()) {
      if (track_.is_empty()) {
        speedometer_.starve();
      }
      break;
    }
    const bool is_slow = track_.is_slow(segment);
    if (is_slow && !leeway.may_be_slow) {
      return Activity::blocked;
    }
    queue(segment);
    activity = is_slow ? Activity::slow : Activity::quick;
  }
  return activity;
}

EarlyStopper::Call RunningJob::call_on_training() {
  if (is_about_to_score(timeline_) && plan_->saved_weights == SavedWeights::best) {
    // A validation on the second lane may yet find better weights.
    return scorebook_.is_waiting() ? EarlyStopper::Call::wait : EarlyStopper::Call::go_on;
  }
  if (!umpire_.is_watching() || side_ || !timeline_.has_just_validated()) {
    return EarlyStopper::Call::go_on;
  }
  // A step that was queued before the reading is in would change the weights that the job ends
  // with, and how many were queued would be a matter of timing.
  return scorebook_.is_waiting() ? EarlyStopper::Call::wait : umpire_.call(scorebook_.history());
}

JobState RunningJob::final_state() const {
  if (scorebook_.diverged()) {
    return JobState::diverged;
  }
  return timeline_.has_ended_training_early() ? JobState::stopped : JobState::done;
}

bool RunningJob::place_validation(bool has_room) {
  if (is_unjudged_ || (side_ && side_->is_queuing())) {
    return false;
  }
  const bool is_last = timeline_.batches_done(Phase::training) == plan_->batches(Phase::training);
  if (!side_ && has_room && !is_last && gains_from_overlap(pace_, *plan_) &&
      !umpire_.asks_coordinator()) {
    side_.emplace(*job_, *stepper_, *lane_, pace_, scorebook_);
    if (std::getenv("PACKRUN_OVERLAP") != nullptr) {
      std::cerr << "it validates beside its training\n";
    }
  }
  if (side_) {
    is_unjudged_ = umpire_.is_watching() && !is_last;
    side_->begin(timeline_, is_unjudged_);
  }
  return true;
}

void RunningJob::drain() {
  take_stock();
  if (side_) {
    side_->advance(queue_depth(pace_, 0, 0), /*may_be_slow=*/true);
  }
}

void RunningJob::take_stock() {
  while (const std::optional<GraphQueue::Queued> finished = track_.take_finished()) {
    speedometer_.complete(finished->segment, finished->is_set_up);
  }
  if (is_unjudged_ && scorebook_.awaits_judgement()) {
    judge_side_validation();
  }
}

void RunningJob::judge_side_validation() {
  is_unjudged_ = false;
  if (scorebook_.diverged() || umpire_.call(scorebook_.history()) != EarlyStopper::Call::stop) {
    scorebook_.go_on();
    return;
  }
  scorebook_.drop_readings();
  lane_->enter();
  side_.value().go_back(timeline_);
  timeline_.end_training();
  track_.await_lane();
}

double RunningJob::slow_seconds() const {
  const double aside = side_ && side_->is_queuing() ? side_->slow_seconds() : 0;
  const bool has_segment = !timeline_.finished() && !timeline_.due_milestone();
  return std::max(aside, has_segment ? track_.slow_seconds(timeline_) : 0);
}

std::optional<Clock::time_point> RunningJob::waiting_since() const {
  if (const auto since = track_.waiting_since()) {
    return since;
  }
  const auto aside = side_ ? side_->waiting_since() : std::nullopt;
  return aside ? aside : speedometer_.starved_at();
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
  speedometer_ = StepTimer(plan_->main_phase(), timeline_.batches_done(plan_->main_phase()));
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

void RunningJob::queue(const Segment& segment) {
  if (is_about_to_score(timeline_)) {
    scorebook_.restore_best_weights();
  }
  speedometer_.feed(segment.phase);
  const sdk::Tensors outputs = track_.queue(segment, timeline_);
  if (plan_->predicts(segment.phase)) {
    scorebook_.queue_predictions(outputs);
  }
  if (track_.has_just_set_up()) {
    speedometer_.disturb();
  }
}

}  // namespace packrun::worker
