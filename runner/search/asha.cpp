#include "runner/search/asha.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runner/job/setting_views.h"

namespace packrun {
namespace {

// So that 0.1 * 3 epochs of 10 steps end at step 3.
constexpr double kRoundingSlack = 1 - 1e-12;

double epochs_at(size_t rung, double min_epochs, int64_t reduction) {
  return min_epochs * std::pow(static_cast<double>(reduction), static_cast<double>(rung));
}

/// Behind all that are better, and before its equals.
auto place_of(double score, const std::vector<double>& rung, const MetricGoal& objective) {
  return std::ranges::lower_bound(rung, score, [&](double one, double other) {
    return is_better(one, other, objective.better.value());
  });
}

}  // namespace

void Asha::enter(const Job& job, int64_t steps_per_epoch, const Yardstick& yardstick) {
  const EarlyStop rule(job.settings);
  std::vector<std::string> key{job.name, rule.cohort};
  const auto [cohort, is_new] =
      cohort_by_key_.try_emplace({std::move(key), yardstick}, cohorts_.size());
  if (is_new) {
    cohorts_.push_back({rule.goal, rule.min_epochs, rule.reduction});
  }
  contenders_[job.id] = {cohort->second, std::max<int64_t>(steps_per_epoch, 1)};
}

void Asha::settle(const std::string& id, int64_t last_step) {
  if (Contender* contender = find(id)) {
    contender->last_step = last_step;
  }
}

void Asha::on_started(const std::string& id) {
  Contender* contender = find(id);
  if (contender != nullptr && !contender->is_unranked &&
      !std::exchange(contender->is_counted, true)) {
    ++cohorts_[contender->cohort].started;
  }
}

void Asha::on_reached(const std::string& id, const HistoryPoint& point) {
  Contender* contender = find(id);
  if (contender == nullptr || !contender->is_counted || !point.metrics.contains("val_loss")) {
    return;
  }
  Cohort& cohort = cohorts_[contender->cohort];
  const auto found = point.metrics.find(cohort.objective.metric);
  const double epochs =
      static_cast<double>(point.step) / static_cast<double>(contender->steps_per_epoch);
  for (size_t rung = contender->scores.size();
       epochs >= epochs_at(rung, cohort.min_epochs, cohort.reduction) * kRoundingSlack; ++rung) {
    if (found == point.metrics.end() || !std::isfinite(found->second)) {
      withdraw(*contender);
      contender->is_unranked = true;
      return;
    }
    cohort.rungs.resize(std::max(cohort.rungs.size(), rung + 1));
    std::vector<double>& scores = cohort.rungs[rung];
    scores.insert(place_of(found->second, scores, cohort.objective), found->second);
    contender->scores.push_back(found->second);
  }
}

void Asha::on_ended(const std::string& id, JobState state) {
  if (Contender* contender = find(id); contender != nullptr && !has_succeeded(state)) {
    withdraw(*contender);
  }
}

Asha::Ruling Asha::judge(const std::string& id, int64_t step) {
  Contender* contender = find(id);
  if (contender == nullptr || step <= contender->cleared_step) {
    return {};
  }
  if (contender->last_step) {
    return {step >= *contender->last_step};
  }
  std::string reason = reason_to_stop(*contender);
  if (reason.empty()) {
    contender->cleared_step = step;
    return {};
  }
  contender->last_step = step;
  return {true, std::move(reason)};
}

Asha::Contender* Asha::find(const std::string& id) {
  const auto found = contenders_.find(id);
  return found == contenders_.end() ? nullptr : &found->second;
}

void Asha::withdraw(Contender& contender) {
  Cohort& cohort = cohorts_[contender.cohort];
  cohort.started -= std::exchange(contender.is_counted, false) ? 1 : 0;
  auto rung = cohort.rungs.begin();
  for (const double score : std::exchange(contender.scores, {})) {
    rung->erase(place_of(score, *rung, cohort.objective));
    ++rung;
  }
}

std::string Asha::reason_to_stop(const Contender& contender) const {
  const Cohort& cohort = cohorts_[contender.cohort];
  if (contender.is_unranked) {
    return fmt::format("its {} is not a finite number", cohort.objective.metric);
  }
  if (contender.scores.empty()) {
    return "";
  }
  const size_t rung = contender.scores.size() - 1;
  int64_t places = cohort.started;
  for (size_t passed = 0; passed <= rung; ++passed) {
    places = (places + cohort.reduction - 1) / cohort.reduction;
  }
  const double score = contender.scores.back();
  const int64_t ahead =
      place_of(score, cohort.rungs[rung], cohort.objective) - cohort.rungs[rung].begin();
  if (ahead < places) {
    return "";
  }
  return fmt::format(
      "its {} of {:.4g} at epoch {:g} ranks {} so far, and of the {} jobs that have started only "
      "the best {} may go on from there",
      cohort.objective.metric, score, epochs_at(rung, cohort.min_epochs, cohort.reduction),
      ahead + 1, cohort.started, places);
}

}  // namespace packrun
