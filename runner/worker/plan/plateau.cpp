#include "runner/worker/plan/plateau.h"

#include <cmath>

namespace packrun::worker {

std::optional<double> Plateau::follow(const std::vector<HistoryPoint>& history) {
  const double before = factor_;
  for (; points_seen_ < history.size(); ++points_seen_) {
    const Metrics& metrics = history[points_seen_].metrics;
    if (!metrics.contains("val_loss")) {
      continue;  // the end of an epoch, between two validations
    }
    if (const auto score = metrics.find(goal_.metric);
        score != metrics.end() && improves(score->second)) {
      best_ = score->second;
      misses_ = 0;
    } else if (++misses_ > patience_) {
      factor_ *= cut_;
      misses_ = 0;
    }
  }
  return factor_ != before ? std::optional(factor_) : std::nullopt;
}

bool Plateau::improves(double score) const {
  constexpr double kThreshold = 1e-4;  // PyTorch's default
  if (!best_) {
    return std::isfinite(score);
  }
  return goal_.better == Better::higher ? score > *best_ * (1 + kThreshold)
                                        : score < *best_ * (1 - kThreshold);
}

}  // namespace packrun::worker
