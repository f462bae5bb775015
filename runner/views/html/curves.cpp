#include "runner/views/html/curves.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "runner/results/job_columns.h"
#include "runner/results/query/merge.h"

namespace packrun::html {
namespace {

using results::Column;
using Rows = std::vector<size_t>;

constexpr size_t kPointsInAll = 100'000;
constexpr size_t kFewestPointsPerCurve = 5;
constexpr size_t kMostPointsPerCurve = 2000;

/// Each metric is thinned by itself, since a job may validate far less often than it reports a
/// loss. A curve keeps its first and last points.
Rows thinned(const Rows& rows, const std::vector<const Column*>& metrics, size_t most) {
  Rows kept;
  for (const Column* metric : metrics) {
    Rows own = rows;
    std::erase_if(own, [&](size_t row) { return results::is_missing((*metric)[row]); });
    const size_t count = std::min(own.size(), most);
    for (size_t index = 0; index < count; ++index) {
      kept.push_back(own[index * (own.size() - 1) / std::max<size_t>(count - 1, 1)]);
    }
  }
  std::ranges::sort(kept);
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  return kept;
}

/// A real number keeps only the digits that a plot can show. A missing one is null.
Json numbers_json(const Column* column, const Rows& rows) {
  return list_of(rows, [&](size_t row) {
    const results::Cell cell = column != nullptr ? (*column)[row] : results::Cell{};
    const auto* whole = std::get_if<int64_t>(&cell);
    const std::string digits = fmt::format("{:.5g}", results::number_in(cell).value_or(NAN));
    return whole != nullptr ? Json(*whole) : Json(std::strtod(digits.c_str(), nullptr));
  });
}

}  // namespace

Json curves_json(const results::Results& results) {
  const results::Table& history = results.history;
  std::vector<const Column*> metrics;
  for (const std::string& name : results::metric_columns(history)) {
    metrics.push_back(&history.at(name));
  }
  std::vector<Rows> by_job(results.jobs.rows());
  const std::vector<int64_t> owners = results::job_rows(history, results.jobs);
  for (size_t row = 0; row < owners.size(); ++row) {
    if (owners[row] >= 0) {
      by_job[static_cast<size_t>(owners[row])].push_back(row);
    }
  }
  const auto curves = static_cast<size_t>(
      std::ranges::count_if(by_job, [](const Rows& rows) { return !rows.empty(); }));
  const size_t most = std::clamp(kPointsInAll / std::max<size_t>(curves, 1), kFewestPointsPerCurve,
                                 kMostPointsPerCurve);
  Rows kept;
  Rows starts{0};
  bool is_thinned = false;
  for (const Rows& rows : by_job) {
    const Rows few = rows.size() > most ? thinned(rows, metrics, most) : rows;
    is_thinned |= few.size() < rows.size();
    kept.insert(kept.end(), few.begin(), few.end());
    starts.push_back(kept.size());
  }
  const auto series_json = [&](const Column* metric) -> Json {
    return {{"name", metric->name()}, {"values", numbers_json(metric, kept)}};
  };
  return {{"most_points", is_thinned ? Json(most) : Json()},
          {"starts", starts},
          {"step", numbers_json(history.find("step"), kept)},
          {"epoch", numbers_json(history.find("epoch"), kept)},
          {"metrics", list_of(metrics, series_json)}};
}

}  // namespace packrun::html
