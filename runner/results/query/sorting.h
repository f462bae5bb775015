// Ordering the rows of a table. These throw SetupError for unknown columns.
#pragma once

#include <string>
#include <vector>

#include "runner/job/metric_goal.h"
#include "runner/results/table.h"

namespace packrun::results {

struct SortKey {
  std::string column;
  bool descending = false;
};

/// Keeps the order of equal rows, and puts missing values last in both directions.
Table sorted(const Table& table, const std::vector<SortKey>& keys);

/// The best row first, and those without a score last.
Table ranked(const Table& table, const MetricGoal& goal);

}  // namespace packrun::results
