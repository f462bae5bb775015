#pragma once

#include "runner/worker/running/graph_queue.h"
#include "runner/worker/running/metric_collector.h"
#include "runner/worker/running/state_copy.h"

namespace packrun::worker {

/// Validates a copy of a job's weights on a second lane, while the first one trains on.
class OverlappedValidation {
 public:
  /// The references must outlive it. `main` must be entered for this, begin() and go_back().
  OverlappedValidation(Steps& steps, Lane& main, const ReplayTuning& tuning,
                       MetricCollector& collector);

  /// Takes over the validation that `timeline` has come to, and moves that past its milestone.
  void begin(Timeline& timeline, bool needs_decision);
  /// Queues more of it, up to `depth`. The second lane may be left entered.
  Activity advance(int depth, bool may_be_slow);
  /// Gives the job the weights and the place in `timeline` that it had at the last begin().
  void go_back(Timeline& timeline) const;

  /// Whether some of the validation is yet to be queued.
  bool is_queuing() const { return is_queuing_; }
  /// Since when its kernels or its next batch have kept it from moving, if they do.
  std::optional<Clock::time_point> waiting_since() const {
    return queue_.is_empty() ? starved_at_ : queue_.waiting_since();
  }
  double slow_seconds() const { return queue_.slow_seconds(cursor_); }

 private:
  Steps* steps_;
  Lane* main_;
  MetricCollector* collector_;
  StateCopy weights_;
  GraphQueue queue_;
  Timeline cursor_;
  bool is_queuing_ = false;
  std::optional<Clock::time_point> starved_at_;
};

}  // namespace packrun::worker
