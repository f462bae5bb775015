#include "runner/worker/running/running_job.h"
#include "runner/worker/plugin_host/python_plugin.h"
#include "runner/worker/plugin_host/python_turn.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

namespace packrun::worker {
namespace {

bool is_about_to_score(const Timeline& timeline) {
  return timeline.position().stage == Timeline::Stage::scoring &&
         timeline.batches_done(Phase::scoring) == 0;
}

}  // namespace

RunningJob::RunningJob(Steps& steps, Lane& lane, Stacks& stacks, const ReplayTuning& tuning,
                       EarlyStopper stopper)
    : plan_(&steps.job().plan),
      steps_(&steps),
      lane_(&lane),
      tuning_(tuning),
      timeline_(*plan_),
      collector_(steps, lane, stopper.goal()),
      timer_(plan_->main_phase()),
      stopper_(std::move(stopper)),
      queue_(steps, lane, tuning, &stacks),
      must_save_(plan_->saves_state) {
  if (plan_->update.schedule.shape == kernels::Schedule::Shape::plateau) {
    plateau_.emplace(*plan_, stopper_.goal());
  }
  if (PythonCourse* python = steps.python()) {
    lane.seed(plan_->seed);  // as torch.manual_seed() does; the CPU's goes on from the model's
    python->begin(tuning.uses_graphs);
  }
  if (const PythonJob* python = steps.job().model.python(); !python || !python->has_objects) {
    lane.seed(kernels::mix(plan_->seed, 2));  // apart from the numbers that made the weights
  }
}

Activity RunningJob::advance(TurnBudget budget) {
  // Once, so that a lane that drains as fast as it is filled cannot keep the others waiting.
  collect_finished();
  const int depth =
      queue_depth(tuning_, timer_.batch_seconds(plan_->main_phase()), budget.absence_seconds);
  const Activity activity = fill_lane(budget, depth);
  const bool may_be_slow = budget.may_be_slow && activity != Activity::slow;
  return overlapped_ ? std::max(activity, overlapped_->advance(depth, may_be_slow)) : activity;
}

Activity RunningJob::fill_lane(TurnBudget budget, int depth) {
  Activity activity = Activity::none;
  while (activity != Activity::slow && !timeline_.finished() && !collector_.diverged() &&
         queue_.has_room(depth)) {
    const EarlyStopper::Decision decision = decide_on_training();
    awaits_saving_ = must_save_ &&
                     (decision == EarlyStopper::Decision::stop || timeline_.has_just_trained_all());
    if (decision == EarlyStopper::Decision::wait || awaits_saving_) {
      break;
    }
    if (decision == EarlyStopper::Decision::stop) {
      if (has_hooks() && !try_python_turn()) {
        return Activity::blocked;
      }
      timeline_.end_training();
      end_pythons_training();
      continue;
    }
    if (activity == Activity::none) {
      lane_->enter();
    }
    if (const std::optional<Milestone> milestone = timeline_.due_milestone()) {
      // A hook that reads a value would keep every other job waiting for this lane.
      if (has_hooks() && !queue_.is_empty()) {
        break;
      }
      if (has_hooks() && !(budget.may_be_slow && try_python_turn())) {
        return Activity::blocked;
      }
      pass(*milestone);
      activity = has_hooks() ? Activity::slow : Activity::quick;
      continue;
    }
    if (timeline_.is_about_to_validate()) {
      if (!place_validation(budget.has_room)) {
        break;
      }
      if (overlapped_) {
        activity = Activity::quick;
        continue;
      }
    }
    const Segment segment = queue_.next_segment(timeline_);
    if (!steps_->feed(segment.phase).is_ready()) {
      if (queue_.is_empty()) {
        timer_.starve();
      }
      break;
    }
    const bool is_slow = queue_.is_slow(segment);
    if (is_slow && !(budget.may_be_slow && (steps_->python() == nullptr || try_python_turn()))) {
      return Activity::blocked;
    }
    queue(segment);
    activity = is_slow ? Activity::slow : Activity::quick;
  }
  return activity;
}

bool RunningJob::has_hooks() const {
  return steps_->python() != nullptr && steps_->python()->acts_between_steps();
}

void RunningJob::pass(const Milestone& milestone) {
  const bool is_last = timeline_.batches_done(Phase::training) == plan_->batches(Phase::training);
  if (is_last) {
    steps_->use_averaged_weights(true);  // they are saved even if nothing is scored
  }
  Metrics logged;
  if (has_hooks()) {
    Metrics measured;
    if (milestone.validated && !steps_->job().model.is_lightning()) {
      const PhasePlan& validation = plan_->at(Phase::validation);
      steps_->sums().report(steps_->sums().of(Phase::validation).cpu().const_data_ptr<double>(),
                            validation.order.samples, validation.split, measured);
    }
    logged = steps_->python()->report(milestone, measured);
  }
  collector_.queue_reading(milestone, std::move(logged));
  timeline_.pass_milestone();
  if (is_last && !milestone.scored) {
    end_pythons_training();
  }
}

void RunningJob::end_pythons_training() {
  if (has_hooks()) {
    lane_->enter();
    steps_->python()->end_training();
    queue_.await_lane();
  }
}

EarlyStopper::Decision RunningJob::decide_on_training() {
  if (is_about_to_score(timeline_) && plan_->saved_weights == SavedWeights::best) {
    // A validation on the second lane may yet find better weights.
    return collector_.is_waiting() ? EarlyStopper::Decision::wait : EarlyStopper::Decision::go_on;
  }
  if ((!stopper_.is_watching() && !plateau_) || overlapped_ || !timeline_.has_just_validated()) {
    return EarlyStopper::Decision::go_on;
  }
  // A step that was queued before the reading is in would change the weights that the job ends
  // with, and how many were queued would be a matter of timing.
  if (collector_.is_waiting()) {
    return EarlyStopper::Decision::wait;
  }
  follow_plateau();
  return stopper_.is_watching() ? stopper_.decide(collector_.history())
                                : EarlyStopper::Decision::go_on;
}

void RunningJob::follow_plateau() {
  if (const auto factor = plateau_ ? plateau_->follow(collector_.history()) : std::nullopt) {
    lane_->enter();
    steps_->set_plateau_factor(*factor);
  }
}

JobState RunningJob::final_state() const {
  if (collector_.diverged()) {
    return JobState::diverged;
  }
  return timeline_.has_ended_training_early() ? JobState::stopped : JobState::done;
}

bool RunningJob::place_validation(bool has_room) {
  if (is_undecided_ || (overlapped_ && overlapped_->is_queuing())) {
    return false;
  }
  const bool is_last = timeline_.batches_done(Phase::training) == plan_->batches(Phase::training);
  // Going back to a validation restores only the weights.
  const bool must_wait = stopper_.asks_coordinator() || (stopper_.is_watching() && must_save_);
  if (!overlapped_ && has_room && !is_last && gains_from_overlap(tuning_, *plan_) && !must_wait) {
    overlapped_.emplace(*steps_, *lane_, tuning_, collector_);
    if (std::getenv("PACKRUN_OVERLAP") != nullptr) {
      std::cerr << "it validates beside its training\n";
    }
  }
  if (overlapped_) {
    is_undecided_ = stopper_.is_watching() && !is_last;
    overlapped_->begin(timeline_, is_undecided_);
  }
  return true;
}

void RunningJob::drain() {
  collect_finished();
  if (overlapped_) {
    overlapped_->advance(queue_depth(tuning_, 0, 0), /*may_be_slow=*/true);
  }
}

void RunningJob::collect_finished() {
  while (const std::optional<GraphQueue::Queued> finished = queue_.take_finished()) {
    timer_.complete(finished->segment, finished->is_set_up);
  }
  if (!is_undecided_ || !collector_.awaits_decision()) {
    return;
  }
  is_undecided_ = false;
  collector_.go_on();
  if (collector_.diverged() ||
      stopper_.decide(collector_.history()) != EarlyStopper::Decision::stop) {
    return;
  }
  collector_.drop_readings();
  queue_.stop_holding();
  lane_->enter();
  overlapped_.value().go_back(timeline_);
  timeline_.end_training();
  queue_.await_lane();
}

double RunningJob::slow_seconds() const {
  const double overlapped =
      overlapped_ && overlapped_->is_queuing() ? overlapped_->slow_seconds() : 0;
  const bool has_segment = !timeline_.finished() && !timeline_.due_milestone();
  return std::max(overlapped, has_segment ? queue_.slow_seconds(timeline_) : 0);
}

std::optional<Clock::time_point> RunningJob::waiting_since() const {
  if (const auto since = queue_.waiting_since()) {
    return since;
  }
  const auto overlapped = overlapped_ ? overlapped_->waiting_since() : std::nullopt;
  return overlapped ? overlapped : timer_.starved_at();
}

Snapshot RunningJob::snapshot() const {
  Snapshot snapshot;
  snapshot.header.set_plan(*plan_, traits().method);
  snapshot.header.position = timeline_.position();
  snapshot.header.generator = lane_->generator_state();
  steps_->add_to(snapshot);
  collector_.add_to(snapshot);
  return snapshot;
}

at::Tensor RunningJob::save_python() const {
  return steps_->python() != nullptr ? steps_->python()->save(position()) : at::Tensor();
}

void RunningJob::resume(Snapshot snapshot) {
  lane_->enter();
  lane_->set_generator_state(snapshot.header.generator);
  timeline_.move_to(snapshot.header.position);
  timer_ = StepTimer(plan_->main_phase(), timeline_.batches_done(plan_->main_phase()));
  if (snapshot.python.defined() && steps_->python() != nullptr) {  // an export may now lack it
    steps_->python()->restore(snapshot.python);
  }
  steps_->resume(snapshot.header);
  collector_.resume(std::move(snapshot));
  follow_plateau();
}

JobProgress RunningJob::report_progress() {
  JobProgress progress = timer_.report();
  progress.fraction = fraction_done();
  // After its last step a job only scores.
  progress.is_steady = progress.is_steady && !timeline_.has_ended_training_early() &&
                       progress.steps_done < plan_->at(plan_->main_phase()).batches;
  return progress;
}

void RunningJob::queue(const Segment& segment) {
  steps_->use_averaged_weights(segment.phase != Phase::training);
  if (is_about_to_score(timeline_)) {
    collector_.restore_best_weights();
  }
  timer_.feed(segment.phase);
  const sdk::Tensors outputs = queue_.submit(segment, timeline_);
  if (plan_->predicts(segment.phase)) {
    collector_.queue_predictions(outputs);
  }
  if (queue_.has_just_set_up()) {
    timer_.disturb();
  }
}

}  // namespace packrun::worker
