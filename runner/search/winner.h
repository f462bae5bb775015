// Who wins a `from.best`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/metric_goal.h"

namespace packrun {

struct Candidate {
  std::string group;
  const JobOutcome* outcome = nullptr;  ///< null if it has none
};

struct Winner {
  std::vector<size_t> members;  ///< places among the candidates
  double score = 0;             ///< their mean
  size_t groups = 0;            ///< that took part
  size_t incomplete = 0;        ///< of those
};

/// The group with the best mean, and of equals the first. A group is incomplete, and cannot win,
/// if a member is neither done nor stopped, or has no finite value of the metric. None if all are.
std::optional<Winner> find_winner(const std::vector<Candidate>& candidates, const MetricGoal& goal);

}  // namespace packrun
