#include "runner/views/html/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>

#include "runner/job/comparability.h"
#include "runner/results/job_columns.h"
#include "runner/results/query/merge.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/ranking.h"
#include "runner/support/files.h"
#include "runner/support/text/error_groups.h"
#include "runner/support/text/json.h"
#include "runner/support/text/spelling.h"

namespace packrun::html {
namespace {

using results::Column;
using results::Kind;
using results::Table;
using Rows = std::vector<size_t>;

constexpr std::string_view kSignature = "<!DOCTYPE html>\n<!-- packrun report -->\n";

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

/// The points of the job in row R are those from `starts[R]` to `starts[R + 1]` of `step`, `epoch`
/// and each of `metrics`. Long curves are thinned evenly to `most_points`, so that the page stays
/// small; that is null if none was.
Json curves_json(const results::Results& results) {
  const Table& history = results.history;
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

/// The column's distinct values in order, and each row's place among them unless there is only
/// one. Numbers are text too, since JavaScript would round a 64-bit seed.
Json column_json(const Column& column, size_t rows) {
  std::vector<uint32_t> codes = column.ranks(rows);
  std::vector<uint32_t> used = codes;
  std::ranges::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  std::vector<std::string> values(used.size());
  for (size_t row = 0; row < rows; ++row) {
    codes[row] = static_cast<uint32_t>(std::ranges::lower_bound(used, codes[row]) - used.begin());
    if (values[codes[row]].empty()) {
      values[codes[row]] = results::cell_text(column[row]);
    }
  }
  codes.resize(values.size() > 1 ? rows : 0);
  return {{"name", column.name()},
          {"numeric", column.kind() == Kind::integer || column.kind() == Kind::real},
          {"values", values},
          {"codes", codes}};
}

Json table_json(const Table& table) {
  const auto describe = [&](const Column& column) { return column_json(column, table.rows()); };
  return {{"rows", table.rows()}, {"columns", list_of(table.columns(), describe)}};
}

/// Jobs are named by their rows in place of their ids.
Json decisions_json(const results::Results& results) {
  std::vector<std::string> names = results.decisions.column_names();
  std::erase_if(names, [](const std::string& name) { return name == "job" || name == "inputs"; });
  Table decisions = results.decisions.select(results.decisions.row_indices(), names);
  const std::vector<int64_t> owners = results::job_rows(results.decisions, results.jobs);
  Column& column = decisions.column("job_row", Kind::integer);
  for (size_t row = 0; row < owners.size(); ++row) {
    column.set(row, owners[row]);
  }
  return table_json(decisions);
}

Json runs_json(const results::Results& results) {
  if (results.runs.rows() > 0) {
    return table_json(results.runs);
  }
  Table runs;
  runs.column("manifest").set(runs.add_rows(), results.manifest_text);
  return table_json(runs);
}

Json metric_json(const Table& jobs, const std::string& name) {
  const std::optional<Better> better = better_of(name);
  const std::vector<bool> lacks_score = results::lacking_scores(jobs, name);
  std::vector<size_t> lacking = jobs.row_indices();
  std::erase_if(lacking, [&](size_t row) { return !lacks_score[row]; });
  std::string remark = unlike_remark(results::unlike_settings(jobs, name), name);
  if (const std::string more = results::trained_on_test_remark(jobs);
      name.starts_with("test_") && !more.empty()) {
    remark += (remark.empty() ? "" : " ") + more;
  }
  return {{"name", name},
          {"better", better ? Json(better == Better::higher ? "higher" : "lower") : Json()},
          {"lacking", lacking},
          {"barred", results::barred_rows(jobs, name)},
          {"remark", remark}};
}

Json cause_json(const Cause& cause) {
  return {{"rows", cause.members}, {"varies", cause.varies}};
}

/// The JSON that page/data.js reads. What varies, which way a metric improves, the order of
/// values and the causes of errors are settled here, so the page agrees with `packrun results`.
std::string page_data(const results::Results& results, const std::string& left_out) {
  const Table& jobs = results.jobs;
  std::vector<std::string> settings = jobs.column_names();
  std::erase_if(settings, [&](const std::string& name) {
    return results::role_of(jobs.at(name)) != results::Role::setting;
  });
  const std::optional<MetricGoal> goal = results::default_goal(jobs);
  const auto describe = [&](const std::string& name) { return metric_json(jobs, name); };
  const Json data{
      {"name", results.name},
      {"leftOut", left_out},
      {"jobs", table_json(jobs)},
      {"settings", settings},
      {"varying", results::varying_settings(jobs)},
      {"metrics", list_of(results::metric_columns(jobs), describe)},
      {"objective", goal ? Json(goal->metric) : Json()},
      {"causes", list_of(results::error_causes(jobs), cause_json)},
      {"curves", curves_json(results)},
      {"decisions", decisions_json(results)},
      {"launches", table_json(results.launches)},
      {"runs", runs_json(results)},
  };
  return data.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

bool is_report_page(const std::filesystem::path& path) {
  std::string start(kSignature.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kSignature;
}

std::string report_page(const results::Results& results, const std::string& left_out) {
  const std::filesystem::path folder = installation_prefix() / "share/packrun/report";
  const std::string outline = read_file(folder / "page.html");
  std::string page(kSignature);
  // {{data}} stands for the results, and any other {{NAME}} for that file.
  size_t done = 0;
  for (size_t open = 0; (open = outline.find("{{", done)) != std::string::npos;) {
    const size_t close = outline.find("}}", open);
    const std::string name = outline.substr(open + 2, close - open - 2);
    page.append(outline, done, open - done);
    // With no "<", no text can end the script element that holds the data.
    page += name == "data" ? replaced(page_data(results, left_out), "<", "\\u003c")
                           : read_file(folder / name);
    done = close + 2;
  }
  return page.append(outline, done);
}

}  // namespace packrun::html
