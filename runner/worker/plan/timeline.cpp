#include "runner/worker/plan/timeline.h"

#include <algorithm>

namespace packrun::worker {
namespace {

int64_t next_multiple(int64_t after, int64_t of) {
  return (after / of + 1) * of;
}

}  // namespace

Timeline::Timeline(const JobPlan& plan)
    : plan_(&plan), at_{plan.has(Phase::training) ? Stage::training : Stage::scoring} {}

std::optional<Milestone> Timeline::due_milestone() const {
  if (at_.stage == Stage::final_report) {
    return Milestone{.step = steps_done(), .scored = true};
  }
  if (at_.stage != Stage::report) {
    return std::nullopt;
  }
  const kernels::SampleOrder& order = plan_->at(Phase::training).order;
  const int64_t last_batch = batches_done(Phase::training) - 1;
  const int64_t into_epoch = last_batch % order.batches_per_pass() + 1;
  return Milestone{.epoch = last_batch / order.batches_per_pass() + 1,
                   .step = steps_done(),
                   .trained_samples = std::min(order.samples, into_epoch * order.batch_size),
                   .ends_epoch = into_epoch == order.batches_per_pass(),
                   .validated = validation_is_due()};
}

void Timeline::pass_milestone() {
  if (at_.stage == Stage::final_report) {
    at_.stage = Stage::finished;
  } else if (batches_done(Phase::training) < plan_->batches(Phase::training)) {
    at_.stage = Stage::training;
  } else {
    end_training();
  }
}

bool Timeline::has_just_validated() const {
  return at_.stage == Stage::training && batches_done(Phase::training) > 0 && validation_is_due();
}

void Timeline::end_training() {
  at_.stage = plan_->has(Phase::scoring) ? Stage::scoring : Stage::finished;
}

bool Timeline::has_ended_training_early() const {
  return at_.stage >= Stage::scoring &&
         batches_done(Phase::training) < plan_->batches(Phase::training);
}

bool Timeline::has_just_trained_all() const {
  return batches_done(Phase::training) == plan_->batches(Phase::training) &&
         (plan_->has(Phase::validation) ? is_about_to_validate() : at_.stage == Stage::report);
}

bool Timeline::is_about_to_validate() const {
  return at_.stage == Stage::validation &&
         batches_done(Phase::validation) % plan_->at(Phase::validation).order.batches_per_pass() ==
             0;
}

void Timeline::skip_validation() {
  at_.done[static_cast<size_t>(Phase::validation)] = stage_end();
  at_.stage = Stage::report;
}

Segment Timeline::next_segment(int group, const StepTraits& traits) const {
  const kernels::SampleOrder& order = plan_->at(phase()).order;
  const int64_t first = batches_done(phase());
  const int64_t last = first + group - 1;
  if (!traits.needs_graph(phase()) && order.rows_in(first) == order.batch_size) {
    const int64_t end = std::min(last + 1, stage_end());
    const int64_t full = end - first - (order.rows_in(end - 1) == order.batch_size ? 0 : 1);
    return {phase(), static_cast<int>(full), order.batch_size};
  }
  const bool fits = last < stage_end() && order.rows_in(last) == order.batch_size;
  return {phase(), fits ? group : 1, order.rows_in(first)};
}

void Timeline::pass(const Segment& segment) {
  const int64_t end = stage_end();
  int64_t& done = at_.done[static_cast<size_t>(segment.phase)];
  done += segment.batches;
  if (done < end) {
    return;
  }
  if (at_.stage == Stage::scoring) {
    at_.stage = Stage::final_report;
  } else {
    at_.stage =
        at_.stage == Stage::training && validation_is_due() ? Stage::validation : Stage::report;
  }
}

int64_t Timeline::remaining_uses(const Segment& segment) const {
  const PhasePlan& plan = plan_->at(segment.phase);
  const int64_t left = plan.batches - batches_done(segment.phase);
  const bool is_short = segment.rows < plan.order.batch_size;
  return is_short ? next_multiple(left - 1, plan.order.batches_per_pass()) /
                        plan.order.batches_per_pass()
                  : left / segment.batches;
}

double Timeline::fraction_done() const {
  const Phase main = plan_->main_phase();
  return static_cast<double>(batches_done(main)) / static_cast<double>(plan_->at(main).batches);
}

void Timeline::continue_from(const Position& end) {
  const int64_t batches = end.done[static_cast<size_t>(Phase::training)];
  const bool has_reported = end.stage == Stage::training;  // it was stopped early
  at_ = {Stage::training, {batches, 0, 0}};
  if (plan_->has(Phase::validation)) {
    const int64_t passes = (steps_done() - (has_reported ? 0 : 1)) / plan_->validate_every_steps;
    at_.done[static_cast<size_t>(Phase::validation)] =
        passes * plan_->at(Phase::validation).order.batches_per_pass();
  }
  if (has_reported) {
    return;
  }
  if (validation_is_due()) {
    at_.stage = Stage::validation;
  } else if (batches % plan_->at(Phase::training).order.batches_per_pass() == 0) {
    at_.stage = Stage::report;
  }
}

Phase Timeline::phase() const {
  if (at_.stage == Stage::training) {
    return Phase::training;
  }
  return at_.stage == Stage::validation ? Phase::validation : Phase::scoring;
}

int64_t Timeline::stage_end() const {
  const PhasePlan& plan = plan_->at(phase());
  const int64_t done = batches_done(phase());
  const int64_t end = std::min(plan.batches, next_multiple(done, plan.order.batches_per_pass()));
  if (at_.stage != Stage::training) {
    return end;
  }
  const int64_t next_validation = next_multiple(steps_done(), plan_->validate_every_steps);
  return plan_->update.accumulation.batches_in(std::min(plan_->steps_in(end), next_validation));
}

bool Timeline::validation_is_due() const {
  const int64_t batches = batches_done(Phase::training);
  return plan_->has(Phase::validation) &&
         plan_->update.accumulation.role_of(batches - 1).ends_step &&
         (steps_done() % plan_->validate_every_steps == 0 ||
          batches == plan_->at(Phase::training).batches);
}

}  // namespace packrun::worker
