#include "runner/views/html/curves.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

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

std::string numbers_json(const Column* column, const Rows& rows, int digits) {
  std::string json;
  for (const size_t row : rows) {
    const double value = column != nullptr ? results::number_in((*column)[row]).value_or(NAN) : NAN;
    json += json.empty() ? "" : ",";
    json += std::isfinite(value) ? fmt::format("{:.{}g}", value, digits) : "null";
  }
  return '[' + json + ']';
}

}  // namespace

std::string curves_json(const results::Results& results) {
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
  constexpr int kExactDigits = 17;
  constexpr int kPlottedDigits = 5;
  std::vector<std::string> series;
  series.reserve(metrics.size());
  for (const Column* metric : metrics) {
    series.push_back(fmt::format(R"({{"name":{},"values":{}}})", results::cell_json(metric->name()),
                                 numbers_json(metric, kept, kPlottedDigits)));
  }
  return fmt::format(R"({{"most_points":{},"starts":[{}],"step":{},"epoch":{},"metrics":[{}]}})",
                     is_thinned ? std::to_string(most) : "null", fmt::join(starts, ","),
                     numbers_json(history.find("step"), kept, kExactDigits),
                     numbers_json(history.find("epoch"), kept, kExactDigits),
                     fmt::join(series, ","));
}

}  // namespace packrun::html
