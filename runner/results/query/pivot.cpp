#include "runner/results/query/pivot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runner/results/query/partition.h"
#include "runner/results/query/ranking.h"
#include "runner/support/errors.h"

namespace packrun::results {
namespace {

constexpr size_t kMaxCells = 10'000'000;

struct Mean {
  double sum = 0;
  size_t count = 0;
  bool lacks_a_job = false;
};

/// A heading for `value` that no column of the table has yet.
std::string unused_name(const Table& table, const std::string& key, const Cell& value) {
  std::string name = is_missing(value) ? "(none)" : cell_text(value);
  while (table.find(name) != nullptr) {
    name = fmt::format("{}={}", key, name);
  }
  return name;
}

}  // namespace

std::string default_metric(const Table& jobs) {
  if (std::optional<std::string> metric = telling_metric(jobs, {"test_", "val_", "train_", ""})) {
    return *metric;
  }
  throw SetupError("no job has a metric yet, so there is nothing to pivot");
}

DisplayTable pivot(const Table& jobs, const std::string& row_key, const std::string& column_key,
                   const std::string& metric) {
  const Column& row_values = jobs.at(row_key);
  const Column& column_values = jobs.at(column_key);
  const std::vector<double> values = scores(jobs, metric);
  Partition rows(jobs.rows());
  Partition columns(jobs.rows());
  rows.split_by(row_values);
  columns.split_by(column_values);
  if (rows.count() * columns.count() > kMaxCells) {
    throw SetupError(
        fmt::format("{} rows by {} columns are more than the {} cells a pivot may have",
                    rows.count(), columns.count(), kMaxCells));
  }

  std::map<std::pair<size_t, size_t>, Mean> cells;
  size_t left_out = 0;
  size_t most_jobs = 0;
  const std::vector<bool> lacking = lacking_scores(jobs, metric);
  for (size_t job = 0; job < jobs.rows(); ++job) {
    Mean& mean = cells[{rows.group_of(job), columns.group_of(job)}];
    mean.lacks_a_job = mean.lacks_a_job || lacking[job];
    if (!std::isnan(values[job])) {
      mean.sum += values[job];
      most_jobs = std::max(most_jobs, ++mean.count);
    } else {
      ++left_out;
    }
  }

  std::erase_if(cells, [](const auto& cell) { return cell.second.count == 0; });
  const size_t incomplete =
      std::erase_if(cells, [](const auto& cell) { return cell.second.lacks_a_job; });

  DisplayTable report{jobs.select(rows.first_rows(), {row_key})};
  std::vector<Column*> outputs;
  for (const size_t job : columns.first_rows()) {
    const std::string name = unused_name(report.table, column_key, column_values[job]);
    outputs.push_back(&report.table.column(name, Kind::real));
    report.rounded.insert(name);
  }
  for (const auto& [place, mean] : cells) {
    outputs[place.second]->set(place.first, mean.sum / static_cast<double>(mean.count));
  }

  report.notes.push_back(
      {fmt::format("Cells hold {}, by {} and {}.", metric, row_key, column_key)});
  if (most_jobs > 1) {
    report.notes.push_back(
        {fmt::format("Jobs that share a cell are averaged: up to {} in one.", most_jobs)});
  }
  if (left_out > 0) {
    report.notes.push_back(
        {fmt::format("Left out for having no {}: {} of {} jobs.", metric, left_out, jobs.rows())});
  }
  if (incomplete > 0) {
    report.notes.push_back(
        {fmt::format("Cells that are empty since only some of their jobs have one: {}. --where "
                     "'{}!=' averages those.",
                     incomplete, metric)});
  }
  return report;
}

}  // namespace packrun::results
