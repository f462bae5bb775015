// Several runs as one.
#pragma once

#include <string>
#include <vector>

#include "runner/results/hdf5/results_file.h"

namespace packrun::results {

struct Source {
  std::string label;  ///< for the column `run`
  Results results;    ///< any table but `jobs` may be left empty
};

/// A job is its id and its inputs. Of several rows for one job, that which got furthest counts, and
/// of those the last current one; its history and decisions come from the same source. If the jobs
/// that count are all from one source, this is that source. docs/reference/results.md says what is
/// added otherwise.
Results merge(std::vector<Source> sources);

/// For each row of the history or the decisions, the row of its job in `jobs`, or -1.
std::vector<int64_t> job_rows(const Table& table, const Table& jobs);

}  // namespace packrun::results
