#include "runner/views/html/page_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "runner/job/comparability.h"
#include "runner/results/job_columns.h"
#include "runner/results/query/merge.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/ranking.h"
#include "runner/support/text/error_groups.h"
#include "runner/views/html/curves.h"

namespace packrun::html {
namespace {

using results::cell_json;
using results::Column;
using results::Kind;
using results::Table;

std::string list_json(const auto& items, const auto& json_of) {
  std::string json;
  for (const auto& item : items) {
    json += json.empty() ? "" : ",";
    json += json_of(item);
  }
  return '[' + json + ']';
}

std::string texts_json(const std::vector<std::string>& texts) {
  return list_json(texts, [](const std::string& text) { return cell_json(text); });
}

/// The column's distinct values in order, and each row's place among them unless there is only
/// one. Numbers are text too, since JavaScript would round a 64-bit seed.
std::string column_json(const Column& column, size_t rows) {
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
  return fmt::format(R"({{"name":{},"numeric":{},"values":{},"codes":[{}]}})",
                     cell_json(column.name()),
                     column.kind() == Kind::integer || column.kind() == Kind::real,
                     texts_json(values), fmt::join(codes, ","));
}

std::string table_json(const Table& table) {
  return fmt::format(R"({{"rows":{},"columns":{}}})", table.rows(),
                     list_json(table.columns(), [&](const Column& column) {
                       return column_json(column, table.rows());
                     }));
}

/// Jobs are named by their rows in place of their ids.
std::string decisions_json(const results::Results& results) {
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

std::string runs_json(const results::Results& results) {
  if (results.runs.rows() > 0) {
    return table_json(results.runs);
  }
  Table runs;
  runs.column("manifest").set(runs.add_rows(), results.manifest_text);
  return table_json(runs);
}

std::string metric_json(const Table& jobs, const std::string& name) {
  const std::optional<Better> better = better_of(name);
  const char* direction = better == Better::higher ? R"("higher")" : R"("lower")";
  const std::vector<bool> lacks_score = results::lacking_scores(jobs, name);
  std::vector<size_t> lacking = jobs.row_indices();
  std::erase_if(lacking, [&](size_t row) { return !lacks_score[row]; });
  return fmt::format(R"({{"name":{},"better":{},"lacking":[{}],"remark":{}}})", cell_json(name),
                     better ? direction : "null", fmt::join(lacking, ","),
                     cell_json(unlike_remark(results::unlike_settings(jobs, name), name)));
}

std::string causes_json(const Table& jobs) {
  return list_json(results::error_causes(jobs), [](const Cause& cause) {
    return fmt::format(R"({{"rows":[{}],"varies":{}}})", fmt::join(cause.members, ","),
                       cause.varies);
  });
}

}  // namespace

std::string page_data(const results::Results& results, const std::string& left_out) {
  const Table& jobs = results.jobs;
  std::vector<std::string> settings = jobs.column_names();
  std::erase_if(settings, [](const std::string& name) {
    return results::role_of(name) != results::Role::setting;
  });
  const std::optional<MetricGoal> goal = results::default_goal(jobs);
  const auto fields = std::to_array<std::pair<const char*, std::string>>({
      {"name", cell_json(results.name)},
      {"leftOut", cell_json(left_out)},
      {"jobs", table_json(jobs)},
      {"settings", texts_json(settings)},
      {"varying", texts_json(results::varying_settings(jobs))},
      {"metrics", list_json(results::metric_columns(jobs),
                            [&](const std::string& name) { return metric_json(jobs, name); })},
      {"objective", goal ? cell_json(goal->metric) : "null"},
      {"causes", causes_json(jobs)},
      {"curves", curves_json(results)},
      {"decisions", decisions_json(results)},
      {"launches", table_json(results.launches)},
      {"runs", runs_json(results)},
  });
  std::string json;
  for (const auto& [name, value] : fields) {
    json += fmt::format("{}\n\"{}\":{}", json.empty() ? "{" : ",", name, value);
  }
  return json + '}';
}

}  // namespace packrun::html
