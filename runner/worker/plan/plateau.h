#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/metric_goal.h"
#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// `schedule: plateau`, as PyTorch's ReduceLROnPlateau. It follows from a job's history alone.
class Plateau {
 public:
  Plateau(const JobPlan& plan, MetricGoal goal)
      : goal_(std::move(goal)),
        patience_(plan.plateau_patience),
        cut_(plan.update.schedule.gamma) {}

  /// The learning rate's new factor, if it has changed. `history` has only grown since the last
  /// call.
  std::optional<double> follow(const std::vector<HistoryPoint>& history);

 private:
  bool improves(double score) const;

  MetricGoal goal_;
  int64_t patience_;
  double cut_;

  size_t points_seen_ = 0;
  std::optional<double> best_;
  int64_t misses_ = 0;
  double factor_ = 1;
};

}  // namespace packrun::worker
