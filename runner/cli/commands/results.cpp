#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "runner/cli/sources.h"
#include "runner/job/comparability.h"
#include "runner/results/job_columns.h"
#include "runner/results/print/output.h"
#include "runner/results/query/filter.h"
#include "runner/results/query/grouping.h"
#include "runner/results/query/overview.h"
#include "runner/results/query/pivot.h"
#include "runner/results/query/ranking.h"
#include "runner/support/errors.h"
#include "runner/support/text/units.h"

namespace packrun::cli {
namespace {

using results::DisplayTable;
using results::Table;
using Names = std::vector<std::string>;

struct ResultsOptions {
  Names paths;
  Names where;
  std::optional<std::string> sort;
  std::optional<std::string> best;
  std::optional<int64_t> top;
  std::optional<std::string> group_by;
  std::optional<std::string> pivot;
  std::optional<std::string> metric;
  std::optional<std::string> columns;
  std::optional<std::string> format;
  bool json = false;
  bool all = false;

  std::string chosen_format() const { return json ? "json" : format.value_or("table"); }
  bool is_for_programs() const { return chosen_format() == "json" || chosen_format() == "csv"; }
  bool compares_jobs() const { return best || top || group_by || pivot; }
};

void refuse_conflicts(const ResultsOptions& options) {
  if (options.json && options.format.value_or("json") != "json") {
    throw SetupError("--json contradicts --format " + *options.format);
  }
  if (options.pivot && (options.group_by || options.best)) {
    throw SetupError("--pivot goes with neither --group-by nor --best; --metric chooses its cells");
  }
}

void add_once(Names& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) {
    names.push_back(name);
  }
}

Names names_in(const std::optional<std::string>& list) {
  Names names;
  for (const std::string& name : list ? results::split_list(*list) : Names{}) {
    add_once(names, name);
  }
  return names;
}

/// How the rows are to be ordered, and how many are wanted.
struct Order {
  std::optional<MetricGoal> best;
  std::optional<int64_t> top;
  std::vector<results::SortKey> keys;
  bool ranks_groups = false;  ///< so those that may not be ranked come last

  explicit Order(const ResultsOptions& options) : top(options.top) {
    if (options.best) {
      best = parse_metric_goal(*options.best);
    }
    for (const std::string& item : names_in(options.sort)) {
      const bool descending = item.starts_with('-');
      keys.push_back({item.substr(descending ? 1 : 0), descending});
    }
  }

  std::vector<std::string*> columns() {
    std::vector<std::string*> names;
    for (results::SortKey& key : keys) {
      names.push_back(&key.column);
    }
    if (best) {
      names.push_back(&best->metric);
    }
    return names;
  }

  /// The column of the jobs that comes first in the order, also if it is named by its mean.
  std::string leading_column(const Table& jobs) const {
    constexpr std::string_view kMean = "_mean";
    std::string name = keys.empty() ? "" : keys.front().column;
    if (name.ends_with(kMean) && jobs.find(name) == nullptr) {
      name.resize(name.size() - kMean.size());
    }
    return best ? best->metric : name;
  }

  /// With --best, --top picks the best rows and --sort then orders those.
  Table apply(Table table) const {
    if (best || !keys.empty()) {
      table = best ? results::ranked(table, *best) : results::sorted(table, keys);
    }
    if (ranks_groups) {
      table = results::sorted(table, {{results::kRankedColumn, true}});
    }
    if (top && static_cast<size_t>(*top) < table.rows()) {
      std::vector<size_t> rows = table.row_indices();
      rows.resize(static_cast<size_t>(*top));
      table = table.select(rows);
    }
    return best && !keys.empty() ? results::sorted(table, keys) : std::move(table);
  }
};

/// Applies --columns, and returns whether it was given.
bool choose_columns(DisplayTable& report, const Table& all, const ResultsOptions& options) {
  if (options.columns) {
    report.table = all.select(all.row_indices(), names_in(options.columns));
    report.expendable.clear();
  }
  return options.columns.has_value();
}

DisplayTable pivot_report(const Table& jobs, const ResultsOptions& options) {
  const Names axes = results::split_list(*options.pivot);
  if (axes.size() != 2) {
    throw SetupError(fmt::format("--pivot takes two columns, such as weights,dataset; got '{}'",
                                 *options.pivot));
  }
  DisplayTable report = results::pivot(
      jobs, axes[0], axes[1], options.metric ? *options.metric : results::default_metric(jobs));
  report.table = Order(options).apply(std::move(report.table));
  const Names names = report.table.column_names();
  report.expendable.assign(names.rbegin(),
                           names.rend() - std::min<ptrdiff_t>(2, std::ssize(names)));
  choose_columns(report, report.table, options);
  return report;
}

DisplayTable group_report(const Table& jobs, const ResultsOptions& options) {
  const Names keys = names_in(options.group_by);
  Names metrics = options.metric ? names_in(options.metric) : results::metric_columns(jobs);
  Names expendable = options.metric ? Names{} : results::expendable_metrics(jobs);
  Order order(options);
  if (order.best) {
    results::ranked_rows(jobs, *order.best);  // for its errors, which name the user's column
  }
  const std::string ranked_by = order.leading_column(jobs);
  order.ranks_groups = jobs.find(ranked_by) != nullptr && std::ranges::count(keys, ranked_by) == 0;
  // A column of the jobs stands for its mean.
  for (std::string* name : order.columns()) {
    if (jobs.find(*name) != nullptr && std::ranges::count(keys, *name) == 0) {
      add_once(metrics, *name);
      std::erase(expendable, *name);
      *name += "_mean";
    }
  }
  DisplayTable report = results::grouped(jobs, keys, metrics, order.ranks_groups ? ranked_by : "");
  report.table = order.apply(std::move(report.table));
  if (!options.is_for_programs()) {
    report.table = results::condensed(report.table, keys, metrics);
    report.rounded = {metrics.begin(), metrics.end()};
    report.expendable = std::move(expendable);
  }
  choose_columns(report, report.table, options);
  return report;
}

results::Note best_note(const Table& jobs, const MetricGoal& goal) {
  const std::vector<size_t> rows = results::ranked_rows(jobs, goal);
  if (rows.empty()) {
    return {fmt::format("No job that finished has a finite {}.", goal.metric)};
  }
  return {fmt::format("The {} {} is that of job {}.",
                      goal.better == Better::higher ? "highest" : "lowest", goal.metric,
                      results::cell_text(jobs.at("id")[rows.front()]))};
}

DisplayTable job_report(Table jobs, const ResultsOptions& options) {
  Order order(options);
  Names wanted = names_in(options.metric);
  for (const std::string& name : wanted) {
    results::scores(jobs, name);  // for its errors
  }
  for (const std::string* name : order.columns()) {
    wanted.push_back(*name);
  }
  if (results::has_old_jobs(jobs)) {
    wanted.emplace_back("current");
  }
  // What varies is judged over all jobs, so that the best one alone still shows its settings.
  DisplayTable report =
      options.is_for_programs() ? DisplayTable{} : results::overview(jobs, wanted);
  Names shown = (options.is_for_programs() ? jobs : report.table).column_names();
  std::erase_if(shown, [&](const std::string& name) {
    return options.metric && results::role_of(jobs.at(name)) == results::Role::metric &&
           std::ranges::count(wanted, name) == 0;
  });
  if (order.best) {
    const std::string& metric = order.best->metric;
    if (const Names unlike = results::unlike_settings(jobs, metric); !unlike.empty()) {
      report.notes.insert(report.notes.begin(), {unlike_remark(unlike, metric)});
    }
  }
  if (order.best && !options.is_for_programs()) {
    report.notes.insert(report.notes.begin(), best_note(jobs, *order.best));
  }
  jobs = order.apply(std::move(jobs));
  if (!choose_columns(report, jobs, options)) {
    report.table = jobs.select(jobs.row_indices(), shown);
  }
  return report;
}

void print(const DisplayTable& report, const ResultsOptions& options) {
  const std::string format = options.chosen_format();
  if (options.is_for_programs()) {
    (format == "json" ? results::print_json : results::print_csv)(std::cout, report.table);
    results::print_notes(std::cerr, report.notes);
  } else if (format == "markdown") {
    results::print_markdown(std::cout, report);
  } else {
    results::print_aligned(std::cout, report,
                           {terminal_width(STDOUT_FILENO), Painter(STDOUT_FILENO)});
  }
}

Table with_superseded(results::Results tables) {
  Table& jobs = tables.jobs;
  jobs.append(tables.superseded, tables.superseded.row_indices());
  return jobs.select(jobs.row_indices(), results::ordered_job_columns(jobs));
}

ExitStatus execute(const ResultsOptions& options) {
  refuse_conflicts(options);
  results::Results tables = load_merged(options.paths, record::load_job_tables);
  const size_t superseded = options.all ? 0 : tables.superseded.rows();
  Table jobs = options.all ? with_superseded(std::move(tables)) : std::move(tables.jobs);
  const size_t total = jobs.rows();
  if (!options.where.empty()) {
    jobs = jobs.select(results::matching_rows(jobs, options.where));
  }
  const size_t matching = jobs.rows();
  const size_t old = options.compares_jobs() && !options.all ? results::keep_current(jobs) : 0;
  const std::string remark = results::trained_on_test_remark(jobs);
  DisplayTable report = options.pivot      ? pivot_report(jobs, options)
                        : options.group_by ? group_report(jobs, options)
                                           : job_report(std::move(jobs), options);
  if (!remark.empty()) {
    report.notes.push_back({remark});
  }
  if (old + superseded > 0) {
    report.notes.push_back({results::left_out_text(old, superseded) + " --all takes every row."});
  }
  if (matching == 0 && total > 0) {
    report.notes.push_back({fmt::format("--where leaves none of {}.", counted(total, "job"))});
  }
  print(report, options);
  return ExitStatus::finished;
}

}  // namespace

Command results_command() {
  const auto options = std::make_shared<ResultsOptions>();
  std::vector<Option> list{
      paths_argument(&options->paths),
      {"--where CONDITION", &options->where,
       "Keep the jobs with, say, state=done or 'val_loss<0.5'; may be repeated"},
      {"--sort COLUMN,...", &options->sort, "Order the rows; -COLUMN descends"},
      {"--best METRIC", &options->best,
       "Put the best first; max:METRIC or min:METRIC states the direction"},
      {"--top N", &options->top, "Print the first N rows", {{1, 1e9}}},
      {"--group-by KEY,...", &options->group_by,
       "Give mean, standard deviation and count over the jobs that agree in these"},
      {"--pivot ROW,COLUMN", &options->pivot, "Show one metric by the values of two columns"},
      {"--metric METRIC,...", &options->metric, "The metrics to show or average; one for a pivot"},
      {"--all", &options->all,
       "Also take jobs that have left the manifest, and superseded results"},
      {"--columns COLUMN,...", &options->columns, "Print exactly these columns"},
      {"--format table|csv|json|markdown", &options->format, "CSV and JSON hold every column"},
      {"--json", &options->json, "The same as --format json"},
  };
  std::vector<Example> examples{
      {"runs/study --best val_accuracy --top 5", "Show the five best jobs"},
      {"runs/study --group-by optimizer.lr --best val_loss", "Rank rates by their mean over seeds"},
      {"runs/study --pivot optimizer.lr,seed --metric val_loss", "Lay one metric out as a matrix"},
      {"runs/* --where 'optimizer.lr<1e-2' --format csv > low.csv", "Export a part of all runs"},
  };
  return {"results", "Print the results of runs as one table", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
