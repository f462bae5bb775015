// Means and standard deviations over groups of jobs.
#pragma once

#include <string>
#include <vector>

#include "runner/results/print/output.h"

namespace packrun::results {

inline constexpr const char* kRankedColumn = "ranked";

/// A row for each combination of the keys' values, in order: the keys, `count` (of jobs with a
/// result), `left_out` (of the others), and METRIC_mean, METRIC_std and METRIC_count for each
/// metric. Notes say what was left out, and what differs within a group. If the groups are to be
/// ranked by one of the metrics, kRankedColumn says which of them may be. Throws SetupError.
DisplayTable grouped(const Table& jobs, const std::vector<std::string>& keys,
                     const std::vector<std::string>& metrics, const std::string& ranked_by = "");

/// Such a table for people: each metric is one column of "mean ± std".
Table condensed(const Table& groups, const std::vector<std::string>& keys,
                const std::vector<std::string>& metrics);

}  // namespace packrun::results
