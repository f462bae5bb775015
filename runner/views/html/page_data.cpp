#include "runner/views/html/page_data.h"

#include <algorithm>

#include "runner/job/comparability.h"
#include "runner/results/job_columns.h"
#include "runner/results/query/merge.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/ranking.h"
#include "runner/support/text/error_groups.h"
#include "runner/views/html/curves.h"

namespace packrun::html {
namespace {

using results::Column;
using results::Kind;
using results::Table;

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
  return {{"name", name},
          {"better", better ? Json(better == Better::higher ? "higher" : "lower") : Json()},
          {"lacking", lacking},
          {"remark", unlike_remark(results::unlike_settings(jobs, name), name)}};
}

Json cause_json(const Cause& cause) {
  return {{"rows", cause.members}, {"varies", cause.varies}};
}

}  // namespace

std::string page_data(const results::Results& results, const std::string& left_out) {
  const Table& jobs = results.jobs;
  std::vector<std::string> settings = jobs.column_names();
  std::erase_if(settings, [](const std::string& name) {
    return results::role_of(name) != results::Role::setting;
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

}  // namespace packrun::html
