#pragma once

#include <cstdint>
#include <vector>

#include "runner/results/table.h"

namespace packrun::html {

/// For each row of the history or the decisions, the row of its job in `jobs`, or -1.
std::vector<int64_t> job_rows(const results::Table& table, const results::Table& jobs);

}  // namespace packrun::html
