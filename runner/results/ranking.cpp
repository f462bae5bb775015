#include "runner/results/ranking.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/results/job_columns.h"
#include "runner/support/errors.h"

namespace packrun::results {

bool has_result(const Cell& state) {
  return is_missing(state) || text_in(state) == "done" || text_in(state) == "stopped";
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
  return values;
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

std::optional<Objective> default_objective(const Table& jobs) {
  for (const char* split : {"val_", "test_", "train_"}) {
    if (const auto metric = telling_metric(jobs, {split}); metric && better_of(*metric)) {
      return Objective{*metric, better_of(*metric)};
    }
  }
  return std::nullopt;
}

std::vector<size_t> ranked_rows(const Table& jobs, const Objective& objective) {
  const std::vector<double> values = scores(jobs, objective.metric);
  if (!objective.better) {
    throw SetupError(
        fmt::format("the name '{0}' does not tell whether more is better: write max:{0} or min:{0}",
                    objective.metric));
  }
  std::vector<size_t> rows = jobs.row_indices();
  std::erase_if(rows, [&](size_t row) { return std::isnan(values[row]); });
  std::ranges::stable_sort(rows, [&](size_t left, size_t right) {
    return is_better(values[left], values[right], *objective.better);
  });
  return rows;
}

}  // namespace packrun::results
