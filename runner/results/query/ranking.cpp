#include "runner/results/query/ranking.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "runner/job/comparability.h"
#include "runner/results/job_columns.h"
#include "runner/support/errors.h"
#include "runner/support/text/units.h"

namespace packrun::results {
namespace {

std::vector<size_t> current_rows(const Table& jobs) {
  std::vector<size_t> rows = jobs.row_indices();
  const Column& current = jobs.at("current");
  std::erase_if(rows, [&](size_t row) { return current[row] == Cell{false}; });
  return rows;
}

/// The basis of each group of `kinds`, which it splits until its rows agree in theirs.
std::vector<MetricBasis> bases_of(const Table& jobs, const std::string& metric, Partition& kinds) {
  std::vector<const Column*> columns;
  for (const Column& column : jobs.columns()) {
    if (affects_a_basis(column.name())) {
      columns.push_back(&column);
      kinds.split_by(column);
    }
  }
  std::vector<MetricBasis> bases;
  for (const size_t row : kinds.first_rows()) {
    SettingTexts settings;
    for (const Column* column : columns) {
      settings[column->name()] = cell_text((*column)[row]);
    }
    bases.push_back(basis_of(settings, metric));
  }
  return bases;
}

}  // namespace

bool has_old_jobs(const Table& jobs) {
  return current_rows(jobs).size() < jobs.rows();
}

size_t keep_current(Table& jobs) {
  const std::vector<size_t> rows = current_rows(jobs);
  const size_t dropped = jobs.rows() - rows.size();
  if (dropped > 0) {
    jobs = jobs.select(rows);
  }
  return dropped;
}

std::string left_out_text(size_t old_jobs, size_t superseded) {
  return fmt::format("Left out: {}{}{}.",
                     old_jobs > 0 ? counted(old_jobs, "job") + " no longer in the manifest" : "",
                     old_jobs > 0 && superseded > 0 ? ", and " : "",
                     superseded > 0 ? counted(superseded, "superseded result") : "");
}

bool has_result(const Cell& state) {
  return is_missing(state) || text_in(state) == "done" || text_in(state) == "stopped";
}

std::vector<size_t> barred_rows(const Table& jobs, const std::string& metric) {
  const Column* marks = metric.starts_with("test_") ? jobs.find(kTrainedOnTest) : nullptr;
  std::vector<size_t> marked;
  bool has_others = false;
  for (size_t row = 0; marks != nullptr && row < jobs.rows(); ++row) {
    if ((*marks)[row] == Cell{true}) {
      marked.push_back(row);
    } else {
      has_others = has_others || !is_missing(jobs.at(metric)[row]);
    }
  }
  return has_others ? marked : std::vector<size_t>();
}

std::string trained_on_test_remark(const Table& jobs) {
  const Column* marks = jobs.find(kTrainedOnTest);
  size_t count = 0;
  for (size_t row = 0; marks != nullptr && row < jobs.rows(); ++row) {
    count += (*marks)[row] == Cell{true} ? 1 : 0;
  }
  return count == 0 ? ""
                    : fmt::format(
                          "The `test` of {} is training data ({}). Such scores enter no ranking or "
                          "mean beside held-out ones.",
                          counted(count, "job"), kTrainedOnTest);
}

std::vector<double> scores(const Table& jobs, const std::string& metric) {
  const Column& column = jobs.at(metric);
  if (!column.is_numeric()) {
    throw SetupError(fmt::format("'{}' cannot be the metric: it does not hold numbers", metric));
  }
  const Column* states = jobs.find("state");
  std::vector<double> values(jobs.rows(), NAN);
  for (size_t row = 0; row < jobs.rows(); ++row) {
    const std::optional<double> value = number_in(column[row]);
    if (value && std::isfinite(*value) && (states == nullptr || has_result((*states)[row]))) {
      values[row] = *value;
    }
  }
  for (const size_t row : barred_rows(jobs, metric)) {
    values[row] = NAN;
  }
  return values;
}

std::vector<bool> lacking_scores(const Table& jobs, const std::string& metric) {
  const std::vector<double> values = scores(jobs, metric);
  const Column& column = jobs.at(metric);
  const Column& states = jobs.at("state");
  const Column* splits = role_of(metric) == Role::metric ? jobs.find("split") : nullptr;
  Partition entries(jobs.rows());
  entries.split_by(jobs.at("name"));
  std::vector<bool> has_ended(entries.count());
  std::vector<bool> has_value(entries.count());
  for (size_t row = 0; row < jobs.rows(); ++row) {
    const size_t entry = entries.group_of(row);
    has_ended[entry] = has_ended[entry] || has_result(states[row]);
    has_value[entry] = has_value[entry] || !is_missing(column[row]);
  }
  std::vector<bool> lacking(jobs.rows());
  for (size_t row = 0; row < jobs.rows(); ++row) {
    const size_t entry = entries.group_of(row);
    lacking[row] = std::isnan(values[row]) && (has_value[entry] || !has_ended[entry]) &&
                   (splits == nullptr || metric.starts_with(text_in((*splits)[row])));
  }
  return lacking;
}

std::vector<bool> complete_groups(const Table& jobs, const std::string& metric,
                                  const Partition& groups) {
  const std::vector<double> values = scores(jobs, metric);
  const std::vector<bool> lacking = lacking_scores(jobs, metric);
  std::vector<bool> complete(groups.count());
  for (size_t row = 0; row < jobs.rows(); ++row) {
    if (!std::isnan(values[row])) {
      complete[groups.group_of(row)] = true;
    }
  }
  for (size_t row = 0; row < jobs.rows(); ++row) {
    if (lacking[row]) {
      complete[groups.group_of(row)] = false;
    }
  }
  return complete;
}

std::vector<std::string> unlike_settings(const Table& jobs, const std::string& metric,
                                         const Partition* groups) {
  const std::vector<double> values = scores(jobs, metric);
  Partition kinds(jobs.rows());
  const std::vector<MetricBasis> bases = bases_of(jobs, metric, kinds);
  const Partition& rivals = groups != nullptr ? *groups : kinds;
  const std::vector<bool> counts = groups != nullptr ? complete_groups(jobs, metric, *groups)
                                                     : std::vector<bool>(kinds.count(), true);
  std::vector<std::set<size_t>> members(rivals.count());
  for (size_t row = 0; row < jobs.rows(); ++row) {
    if (!std::isnan(values[row]) && counts[rivals.group_of(row)]) {
      members[rivals.group_of(row)].insert(kinds.group_of(row));
    }
  }
  std::erase(members, std::set<size_t>());
  return unlike_keys(bases, {members.begin(), members.end()});
}

std::optional<std::string> telling_metric(const Table& jobs,
                                          const std::vector<std::string>& splits) {
  const std::vector<std::string> metrics = metric_columns(jobs);
  for (const std::string& split : splits) {
    for (const std::string& start : {split + "accuracy", split + "loss"}) {
      if (std::ranges::count(metrics, start) > 0) {
        return start;
      }
    }
    for (const std::string& name : metrics) {
      if (name.starts_with(split)) {
        return name;
      }
    }
  }
  return std::nullopt;
}

std::optional<MetricGoal> default_goal(const Table& jobs) {
  for (const char* split : {"val_", "test_", "train_", ""}) {
    if (const auto metric = telling_metric(jobs, {split}); metric && better_of(*metric)) {
      return MetricGoal{*metric, better_of(*metric)};
    }
  }
  return std::nullopt;
}

std::vector<size_t> ranked_rows(const Table& jobs, const MetricGoal& goal) {
  const std::vector<double> values = scores(jobs, goal.metric);
  if (!goal.better) {
    throw SetupError(
        fmt::format("the name '{0}' does not tell whether more is better: write max:{0} or min:{0}",
                    goal.metric));
  }
  std::vector<size_t> rows = jobs.row_indices();
  std::erase_if(rows, [&](size_t row) { return std::isnan(values[row]); });
  std::ranges::stable_sort(rows, [&](size_t left, size_t right) {
    return is_better(values[left], values[right], *goal.better);
  });
  return rows;
}

Table sorted(const Table& table, const std::vector<SortKey>& keys) {
  std::vector<size_t> rows = table.row_indices();
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
    const Column& column = table.at(key->column);
    const std::vector<uint32_t> ranks = column.ranks(table.rows());
    std::ranges::stable_sort(rows, {}, [&](size_t row) {
      const int64_t rank = ranks[row];
      return key->descending && !is_missing(column[row]) ? -rank - 1 : rank;
    });
  }
  return table.select(rows);
}

Table ranked(const Table& table, const MetricGoal& goal) {
  std::vector<size_t> rows = ranked_rows(table, goal);
  std::vector<bool> is_ranked(table.rows());
  for (const size_t row : rows) {
    is_ranked[row] = true;
  }
  std::ranges::copy_if(table.row_indices(), std::back_inserter(rows),
                       [&](size_t row) { return !is_ranked[row]; });
  return table.select(rows);
}

}  // namespace packrun::results
