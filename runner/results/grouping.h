// Means and standard deviations over groups of jobs.
#pragma once

#include <string>
#include <vector>

#include "runner/results/report.h"

namespace packrun::results {

/// A row for each combination of the keys' values, in order: the keys, `count` (of jobs with a
/// result), `left_out` (of the others), and METRIC_mean, METRIC_std and METRIC_count for each
/// metric. Notes say what was left out, and what differs within a group. Throws SetupError.
Report grouped(const Table& jobs, const std::vector<std::string>& keys,
               const std::vector<std::string>& metrics);

/// Such a table for people: each metric is one column of "mean ± std".
Table condensed(const Table& groups, const std::vector<std::string>& keys,
                const std::vector<std::string>& metrics);

}  // namespace packrun::results
