#include "runner/search/asha.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runner/job/command_line.h"
#include "runner/job/setting_views.h"
#include "runner/record/record.h"
#include "runner/validation/comparable_jobs.h"

namespace packrun {
namespace {

// So that 0.1 * 3 epochs of 10 steps end at step 3.
constexpr double kRoundingSlack = 1 - 1e-12;

double epochs_at(size_t rung, double min_epochs, int64_t reduction) {
  return min_epochs * std::pow(static_cast<double>(reduction), static_cast<double>(rung));
}

/// Behind all that are better, and before its equals.
auto place_of(double score, const std::vector<double>& rung, const MetricGoal& goal) {
  return std::ranges::lower_bound(rung, score, [&](double one, double other) {
    return is_better(one, other, goal.better.value());
  });
}

}  // namespace

void Asha::resume(const record::Record& record, JobSink& sink) {
  record_ = &record;
  sink_ = &sink;
  for (size_t index = 0; index < record.decisions().size(); ++index) {
    if (const Decision& decision = record.decisions()[index].decision; decision.last_step > 0) {
      last_culls_[decision.job] = index;
    }
  }
}

void Asha::on_checked(JobIndex job, const Inspection& inspection) {
  const Job& checked = sink_->job(job);
  if (EarlyStop(checked.settings).method != EarlyStop::Method::asha) {
    return;
  }
  enter(job, checked, inspection.steps_per_epoch, asha_basis(checked, inspection));
  const record::JobRecord& known = *record_->find(checked.id);
  if (rerun_ && known.is_requeued) {
    return;
  }
  // It may have been told to stop, and been interrupted before it could end.
  if (const auto cull = last_culls_.find(checked.id);
      cull != last_culls_.end() && cull->second >= known.first_decision) {
    fix_last_step(job, record_->decisions()[cull->second].decision.last_step);
  }
  if (known.result && has_succeeded(known.result->outcome.state)) {
    // If it runs again, for weights that it lacks, it must end as it did.
    fix_last_step(job, known.result->outcome.steps_done);
    on_started(job);
    for (const HistoryPoint& point : known.result->attempt.history) {
      on_reached(job, point);
    }
    if (const std::optional<int64_t> lines = members_.at(job).lines) {
      fix_last_step(job, known.result->outcome.state == JobState::stopped ? *lines : INT64_MAX);
    }
  }
}

void Asha::enter(JobIndex index, const Job& job, int64_t steps_per_epoch,
                 const MetricBasis& basis) {
  const EarlyStop rule(job.settings);
  const auto cohort = cohorts_
                          .try_emplace({job.name, rule.cohort, basis},
                                       Cohort{rule.goal, rule.min_epochs, rule.reduction})
                          .first;
  members_[index] = {&cohort->second, std::max<int64_t>(steps_per_epoch, 1)};
  if (is_command(job.settings)) {
    members_[index].lines = 0;
  }
}

void Asha::on_started(JobIndex job) {
  Member* member = find(job);
  if (member != nullptr && !member->is_unranked && !std::exchange(member->is_counted, true)) {
    ++member->cohort->started;
  }
  if (member != nullptr && member->lines) {
    member->lines = 0;
  }
}

void Asha::on_reached(JobIndex job, const HistoryPoint& point) {
  Member* member = find(job);
  if (member == nullptr || !member->is_counted ||
      !point.metrics.contains(member->lines ? member->cohort->goal.metric : "val_loss")) {
    return;
  }
  Cohort& cohort = *member->cohort;
  const auto found = point.metrics.find(cohort.goal.metric);
  const double epochs = static_cast<double>(member->lines ? ++*member->lines : point.step) /
                        static_cast<double>(member->steps_per_epoch);
  for (size_t rung = member->scores.size();
       epochs >= epochs_at(rung, cohort.min_epochs, cohort.reduction) * kRoundingSlack; ++rung) {
    if (found == point.metrics.end() || !std::isfinite(found->second)) {
      withdraw(*member);
      member->is_unranked = true;
      return;
    }
    cohort.rungs.resize(std::max(cohort.rungs.size(), rung + 1));
    std::vector<double>& scores = cohort.rungs[rung];
    scores.insert(place_of(found->second, scores, cohort.goal), found->second);
    member->scores.push_back(found->second);
  }
}

void Asha::on_ended(JobIndex job, JobState state) {
  if (Member* member = find(job);
      member != nullptr && (state == JobState::failed || state == JobState::diverged)) {
    withdraw(*member);
  }
}

JobSource::Verdict Asha::on_validation(JobIndex job, int64_t step) {
  Member* member = find(job);
  if (member == nullptr || step <= member->cleared_step) {
    return {};
  }
  if (member->last_step) {
    return {step >= *member->last_step};
  }
  std::string reason = reason_to_stop(*member);
  if (reason.empty()) {
    member->cleared_step = step;
    return {};
  }
  member->last_step = step;
  return {true, std::move(reason)};
}

Asha::Member* Asha::find(JobIndex job) {
  const auto found = members_.find(job);
  return found == members_.end() ? nullptr : &found->second;
}

void Asha::withdraw(Member& member) {
  Cohort& cohort = *member.cohort;
  cohort.started -= std::exchange(member.is_counted, false) ? 1 : 0;
  auto rung = cohort.rungs.begin();
  for (const double score : std::exchange(member.scores, {})) {
    rung->erase(place_of(score, *rung, cohort.goal));
    ++rung;
  }
}

std::string Asha::reason_to_stop(const Member& member) const {
  const Cohort& cohort = *member.cohort;
  if (member.is_unranked) {
    return fmt::format("its {} is not a finite number", cohort.goal.metric);
  }
  if (member.scores.empty()) {
    return "";
  }
  const size_t rung = member.scores.size() - 1;
  int64_t places = cohort.started;
  for (size_t passed = 0; passed <= rung; ++passed) {
    places = (places + cohort.reduction - 1) / cohort.reduction;
  }
  const double score = member.scores.back();
  const int64_t ahead =
      place_of(score, cohort.rungs[rung], cohort.goal) - cohort.rungs[rung].begin();
  if (ahead < places) {
    return "";
  }
  return fmt::format(
      "its {} of {:.4g} at epoch {:g} ranks {} so far, and of the {} jobs that have started only "
      "the best {} may go on from there",
      cohort.goal.metric, score, epochs_at(rung, cohort.min_epochs, cohort.reduction), ahead + 1,
      cohort.started, places);
}

}  // namespace packrun
