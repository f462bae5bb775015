#pragma once

#include <string>

#include "runner/results/print/output.h"

namespace packrun::results {

/// The most telling metric that some job has. Throws SetupError if there is none.
std::string default_metric(const Table& jobs);

/// A row for each value of the column `row_key`, a column for each value of `column_key`, and in
/// each cell the mean of `metric` over its jobs, unless one of them lacks its score. Notes say what
/// was averaged or left out. Throws SetupError for an unknown column, or a metric that is not a
/// number.
DisplayTable pivot(const Table& jobs, const std::string& row_key, const std::string& column_key,
                   const std::string& metric);

}  // namespace packrun::results
