#include "runner/worker/running/early_stopper.h"

#include <utility>

namespace packrun::worker {

EarlyStopper::Decision EarlyStopper::decide(const std::vector<HistoryPoint>& history) {
  if (rule_.method == EarlyStop::Method::patience) {
    return has_lost_patience(history) ? Decision::stop : Decision::go_on;
  }
  if (const int64_t step = history.back().step; step != asked_step_) {
    asked_step_ = step;
    has_question_ = true;
    verdict_ = Decision::wait;
  }
  return verdict_;
}

std::optional<int64_t> EarlyStopper::take_question() {
  return std::exchange(has_question_, false) ? std::optional(asked_step_) : std::nullopt;
}

void EarlyStopper::receive_verdict(int64_t step, bool stops) {
  if (step == asked_step_) {
    verdict_ = stops ? Decision::stop : Decision::go_on;
  }
}

bool EarlyStopper::has_lost_patience(const std::vector<HistoryPoint>& history) {
  for (; points_seen_ < history.size(); ++points_seen_) {
    const Metrics& metrics = history[points_seen_].metrics;
    if (!metrics.contains("val_loss")) {
      continue;  // the end of an epoch, between two validations
    }
    const auto score = metrics.find(rule_.goal.metric);
    if (score != metrics.end() && rule_.improves(score->second, best_)) {
      best_ = score->second;
      misses_ = 0;
    } else {
      ++misses_;
    }
  }
  return misses_ >= rule_.patience;
}

}  // namespace packrun::worker
