// Telling the jobs of a run's latest launch from older ones.
#pragma once

#include <string>

#include "runner/results/table.h"

namespace packrun::results {

bool has_old_jobs(const Table& jobs);

/// Returns how many rows it has dropped.
size_t keep_current(Table& jobs);

/// A sentence. One of the counts must be above 0.
std::string left_out_text(size_t old_jobs, size_t superseded);

}  // namespace packrun::results
