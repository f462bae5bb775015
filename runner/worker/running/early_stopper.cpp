#include "runner/worker/running/early_stopper.h"

#include <cmath>
#include <utility>

namespace packrun::worker {

EarlyStopper::EarlyStopper(const Settings& settings)
    : objective_(parse_metric_goal(settings.get_or<std::string>("early_stop.metric", "val_loss"))) {
  const auto method = settings.get_or<std::string>("early_stop.method", "none");
  if (method == "asha") {
    method_ = Method::asha;
  } else if (method == "patience") {
    method_ = Method::patience;
    patience_ = settings.get<int64_t>("early_stop.patience");
    min_delta_ = settings.get<double>("early_stop.min_delta");
  }
}

EarlyStopper::Call EarlyStopper::call(const std::vector<HistoryPoint>& history) {
  if (method_ == Method::patience) {
    return has_lost_patience(history) ? Call::stop : Call::go_on;
  }
  if (const int64_t step = history.back().step; step != asked_step_) {
    asked_step_ = step;
    has_question_ = true;
    verdict_ = Call::wait;
  }
  return verdict_;
}

std::optional<int64_t> EarlyStopper::take_question() {
  return std::exchange(has_question_, false) ? std::optional(asked_step_) : std::nullopt;
}

void EarlyStopper::hear_verdict(int64_t step, bool stops) {
  if (step == asked_step_) {
    verdict_ = stops ? Call::stop : Call::go_on;
  }
}

bool EarlyStopper::has_lost_patience(const std::vector<HistoryPoint>& history) {
  const Better better = objective_.better.value();
  for (; points_seen_ < history.size(); ++points_seen_) {
    const Metrics& metrics = history[points_seen_].metrics;
    if (!metrics.contains("val_loss")) {
      continue;  // the end of an epoch, between two validations
    }
    const auto score = metrics.find(objective_.metric);
    const double bar = better == Better::higher ? best_ + min_delta_ : best_ - min_delta_;
    if (score != metrics.end() && std::isfinite(score->second) &&
        is_better(score->second, bar, better)) {
      best_ = score->second;
      misses_ = 0;
    } else {
      ++misses_;
    }
  }
  return misses_ >= patience_;
}

}  // namespace packrun::worker
