// The columns of the table of jobs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runner/results/table.h"

namespace packrun::results {

/// True where a job's `test` is its training data. Only a table with such a job has the column.
inline constexpr const char* kTrainedOnTest = "trained_on_test";

enum class Role {
  fact,     ///< what packrun says of a job, such as `state` or `host`
  setting,  ///< named by its dotted key
  metric,   ///< named SPLIT_METRIC, or as a command logs it
};

Role role_of(std::string_view column);

/// Numbers under the name of a key that takes text, such as `loss`, are a command's metric.
Role role_of(const Column& column);

/// A table with the columns that are promised even where there are no jobs.
Table empty_job_table();

/// The metrics that some job has, in the order of ordered_job_columns().
std::vector<std::string> metric_columns(const Table& jobs);

/// Facts first, then settings by name, then metrics by split and name.
std::vector<std::string> ordered_job_columns(const Table& jobs);

}  // namespace packrun::results
