// Which jobs count, and which did best.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/results/table.h"
#include "runner/support/metrics.h"

namespace packrun::results {

/// Whether the metrics of a job in this state go into means and rankings: it is done, or was
/// stopped early.
bool has_result(const Cell& state);

/// A metric by row: NaN where it is missing or infinite, or the job has no result. Throws
/// SetupError unless the column holds numbers.
std::vector<double> scores(const Table& jobs, const std::string& metric);

/// Accuracy, else loss, else another metric, of the first of these prefixes that has any.
std::optional<std::string> telling_metric(const Table& jobs,
                                          const std::vector<std::string>& splits);

/// What to choose a job by: validation comes before the test split. It always has a direction.
std::optional<Objective> default_objective(const Table& jobs);

/// The rows that have a score, best first. Throws SetupError if the objective has no direction.
std::vector<size_t> ranked_rows(const Table& jobs, const Objective& objective);

}  // namespace packrun::results
