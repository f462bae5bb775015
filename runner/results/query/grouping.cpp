#include "runner/results/query/grouping.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runner/job/comparability.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/partition.h"
#include "runner/results/query/ranking.h"
#include "runner/support/errors.h"

namespace packrun::results {
namespace {

/// Welford's method, which keeps its digits when the values are close together.
struct Moments {
  int64_t count = 0;
  double mean = 0;
  double squares = 0;

  void add(double value) {
    const double step = value - mean;
    mean += step / static_cast<double>(++count);
    squares += step * (value - mean);
  }
};

Column& new_column(Table& groups, const std::string& name, Kind kind) {
  if (groups.find(name) != nullptr) {
    throw SetupError(fmt::format("the groups would have two columns named '{}'", name));
  }
  return groups.column(name, kind);
}

void add_counts(DisplayTable& report, const Table& jobs, const Partition& partition) {
  const Column& states = jobs.at("state");
  std::vector<int64_t> counts(partition.count());
  std::vector<int64_t> left_out(partition.count());
  std::map<std::string_view, size_t> by_state;
  for (size_t row = 0; row < jobs.rows(); ++row) {
    ++(has_result(states[row]) ? counts : left_out)[partition.group_of(row)];
    ++by_state[text_in(states[row])];
  }
  for (const auto& [name, values] : {std::pair{"count", &counts}, {"left_out", &left_out}}) {
    Column& column = new_column(report.table, name, Kind::integer);
    for (size_t group = 0; group < values->size(); ++group) {
      column.set(group, (*values)[group]);
    }
  }
  std::vector<std::string> parts;
  size_t total = 0;
  for (const auto& [state, count] : by_state) {
    if (!has_result(std::string(state))) {
      parts.push_back(fmt::format("{} {}", count, state));
      total += count;
    }
  }
  if (total > 0) {
    report.notes.push_back(
        {fmt::format("Left out {} of {} jobs: {}.", total, jobs.rows(), fmt::join(parts, ", "))});
  }
  if (by_state.contains("stopped")) {
    report.notes.push_back({fmt::format(
        "Jobs that were stopped early count with their final metrics: {}.", by_state["stopped"])});
  }
}

/// Returns how many jobs with a result lack the metric, in groups where others have it.
int64_t add_metric(Table& groups, const std::string& metric, const std::vector<double>& values,
                   const Partition& partition) {
  std::vector<Moments> moments(partition.count());
  for (size_t row = 0; row < values.size(); ++row) {
    if (!std::isnan(values[row])) {
      moments[partition.group_of(row)].add(values[row]);
    }
  }
  Column& means = new_column(groups, metric + "_mean", Kind::real);
  Column& deviations = new_column(groups, metric + "_std", Kind::real);
  Column& counts = new_column(groups, metric + "_count", Kind::integer);
  const Column& jobs = groups.at("count");
  int64_t lacking = 0;
  for (size_t group = 0; group < moments.size(); ++group) {
    const auto& [count, mean, squares] = moments[group];
    counts.set(group, count);
    means.set(group, count > 0 ? mean : NAN);
    deviations.set(group, count > 1 ? std::sqrt(squares / static_cast<double>(count - 1)) : NAN);
    lacking += count > 0 ? std::get<int64_t>(jobs[group]) - count : 0;
  }
  return lacking;
}

void add_ranking(DisplayTable& report, const Table& jobs, const std::string& metric,
                 const Partition& partition) {
  const std::vector<bool> complete = complete_groups(jobs, metric, partition);
  Column& ranked = new_column(report.table, kRankedColumn, Kind::boolean);
  for (size_t group = 0; group < complete.size(); ++group) {
    ranked.set(group, static_cast<bool>(complete[group]));
  }
  if (const auto count = std::ranges::count(complete, false); count > 0) {
    report.notes.push_back({fmt::format(
        "Not ranked, and listed last, for a job that has no finite {}: {} of {} groups.", metric,
        count, complete.size())});
  }
  if (const auto keys = unlike_settings(jobs, metric, &partition); !keys.empty()) {
    report.notes.push_back({unlike_remark(keys, metric)});
  }
}

std::string spread_text(const Cell& mean, const Cell& deviation) {
  std::string text = rounded_text(std::get<double>(mean));
  if (is_missing(deviation)) {
    return text;
  }
  // The deviation gets the mean's notation, so that the column lines up.
  const double value = std::get<double>(deviation);
  return text.find('e') == std::string::npos ? fmt::format("{} ± {:.4f}", text, value)
                                             : fmt::format("{} ± {:.2e}", text, value);
}

}  // namespace

DisplayTable grouped(const Table& jobs, const std::vector<std::string>& keys,
                     const std::vector<std::string>& metrics, const std::string& ranked_by) {
  Partition partition(jobs.rows());
  for (const std::string& key : keys) {
    partition.split_by(jobs.at(key));
  }
  DisplayTable report{.table = jobs.select(partition.first_rows(), keys)};
  add_counts(report, jobs, partition);
  std::vector<std::string> lacking;
  for (const std::string& metric : metrics) {
    if (const int64_t count = add_metric(report.table, metric, scores(jobs, metric), partition)) {
      lacking.push_back(fmt::format("{} of {}", count, metric));
    }
  }
  if (!lacking.empty()) {
    report.notes.push_back({fmt::format("Left out of one mean, for having no finite value: {}.",
                                        fmt::join(lacking, ", "))});
  }
  if (!ranked_by.empty()) {
    add_ranking(report, jobs, ranked_by, partition);
  }
  std::vector<std::string> mixed = varying_settings(jobs);
  mixed.insert(mixed.begin(), "name");
  std::erase_if(mixed, [&](const auto& name) { return !partition.is_split_by(jobs.at(name)); });
  if (!mixed.empty()) {
    report.notes.insert(
        report.notes.begin(),
        {fmt::format("Means and standard deviations are over jobs that differ in {}.",
                     fmt::join(mixed, ", "))});
  }
  return report;
}

Table condensed(const Table& groups, const std::vector<std::string>& keys,
                const std::vector<std::string>& metrics) {
  std::vector<std::string> kept = keys;
  kept.emplace_back("count");
  const std::vector<size_t> rows = groups.row_indices();
  const Column& left_out = groups.at("left_out");
  if (std::ranges::any_of(rows, [&](size_t row) { return number_in(left_out[row]) > 0; })) {
    kept.emplace_back("left_out");
  }
  if (const Column* ranked = groups.find(kRankedColumn);
      ranked != nullptr &&
      std::ranges::any_of(rows, [&](size_t row) { return number_in((*ranked)[row]) == 0; })) {
    kept.emplace_back(kRankedColumn);
  }
  Table shown = groups.select(rows, kept);
  for (const std::string& metric : metrics) {
    const Column& means = groups.at(metric + "_mean");
    const Column& deviations = groups.at(metric + "_std");
    Column& column = new_column(shown, metric, Kind::text);
    for (const size_t row : rows) {
      if (!is_missing(means[row])) {
        column.set(row, spread_text(means[row], deviations[row]));
      }
    }
  }
  return shown;
}

}  // namespace packrun::results
