// Which jobs count, and in what order they come. These throw SetupError for unknown columns.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/job/metric_goal.h"
#include "runner/results/query/partition.h"
#include "runner/results/table.h"

namespace packrun::results {

/// Whether any row is of a job that the latest launch did not have.
bool has_old_jobs(const Table& jobs);

/// Drops those rows, and returns how many they were.
size_t keep_current(Table& jobs);

/// A sentence. One of the counts must be above 0.
std::string left_out_text(size_t old_jobs, size_t superseded);

/// Whether the metrics of a job in this state go into means and rankings: it is done, or was
/// stopped early.
bool has_result(const Cell& state);

/// The rows whose value of a metric of `test` is a score on training data, if that of any other
/// row is not.
std::vector<size_t> barred_rows(const Table& jobs, const std::string& metric);

/// Sentences, or nothing if no job's `test` is training data.
std::string trained_on_test_remark(const Table& jobs);

/// A metric by row: NaN where it is missing, infinite or barred, or the job has no result. Throws
/// SetupError unless the column holds numbers.
std::vector<double> scores(const Table& jobs, const std::string& metric);

/// By row, whether a job should have a score and has none. A mean without it would be that of the
/// survivors, so its group is not ranked. Jobs that do not measure the metric lack nothing.
std::vector<bool> lacking_scores(const Table& jobs, const std::string& metric);

/// The settings that make the metric measure different things in the jobs that have a score, or
/// between the `groups` that lack no score.
std::vector<std::string> unlike_settings(const Table& jobs, const std::string& metric,
                                         const Partition* groups = nullptr);

/// By group, whether it has a score and lacks none.
std::vector<bool> complete_groups(const Table& jobs, const std::string& metric,
                                  const Partition& groups);

/// Accuracy, else loss, else another metric, of the first of these prefixes that has any.
std::optional<std::string> telling_metric(const Table& jobs,
                                          const std::vector<std::string>& splits);

/// What to choose a job by: validation comes before the test split. It always has a direction.
std::optional<MetricGoal> default_goal(const Table& jobs);

/// The rows that have a score, best first. Throws SetupError if the goal has no direction.
std::vector<size_t> ranked_rows(const Table& jobs, const MetricGoal& goal);

/// Those rows, and then the others.
Table ranked(const Table& table, const MetricGoal& goal);

struct SortKey {
  std::string column;
  bool descending = false;
};

/// Keeps the order of equal rows, and puts missing values last in both directions.
Table sorted(const Table& table, const std::vector<SortKey>& keys);

}  // namespace packrun::results
