#include <fmt/format.h>

#include <iostream>

#include "runner/cli/command.h"
#include "runner/record/tables.h"
#include "runner/results/output.h"
#include "runner/results/overview.h"
#include "runner/results/pivot.h"
#include "runner/results/query.h"
#include "runner/support/errors.h"

namespace packrun::cli {
namespace {

struct ResultsOptions {
  std::vector<std::string> paths;
  std::string format = "table";  ///< or "csv", "json" or "markdown"
  bool json = false;
  std::optional<std::string> sort;
  std::optional<std::string> pivot;
  std::optional<std::string> metric;
};

using results::Report;
using results::Table;

/// The items of a list with commas, without the spaces around them.
std::vector<std::string> split_list(const std::string& text) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    std::string item = text.substr(start, end - start);
    item.erase(item.find_last_not_of(' ') + 1);
    item.erase(0, item.find_first_not_of(' '));
    items.push_back(std::move(item));
    start = end + 1;
  }
  return items;
}

std::vector<results::SortKey> sort_keys(const ResultsOptions& options) {
  std::vector<results::SortKey> keys;
  if (options.sort) {
    for (const std::string& item : split_list(*options.sort)) {
      const bool descending = item.starts_with('-');
      keys.push_back({item.substr(descending ? 1 : 0), descending});
    }
  }
  return keys;
}

Table load_jobs(const std::vector<std::string>& paths) {
  std::vector<Table> tables;
  tables.reserve(paths.size());
  for (const std::string& path : paths) {
    tables.push_back(record::load_job_table(path));
  }
  return results::combine(tables);
}

Report pivot_report(const Table& jobs, const ResultsOptions& options) {
  const std::vector<std::string> axes = split_list(*options.pivot);
  if (axes.size() != 2) {
    throw SetupError(fmt::format("--pivot takes two columns, such as weights,dataset; got '{}'",
                                 *options.pivot));
  }
  Report report = results::pivot(jobs, axes[0], axes[1],
                                 options.metric ? *options.metric : results::default_metric(jobs));
  report.table = results::sorted(report.table, sort_keys(options));
  return report;
}

Report job_report(const Table& jobs, const ResultsOptions& options, bool every_column) {
  const std::vector<results::SortKey> keys = sort_keys(options);
  Table table = results::sorted(jobs, keys);
  if (every_column) {
    return {.table = std::move(table)};
  }
  std::vector<std::string> sorted_by;
  sorted_by.reserve(keys.size());
  for (const results::SortKey& key : keys) {
    sorted_by.push_back(key.column);
  }
  return results::overview(table, sorted_by);
}

ExitStatus execute(const ResultsOptions& options) {
  if (options.metric && !options.pivot) {
    throw SetupError("--metric requires --pivot");
  }
  const std::string format = options.json ? "json" : options.format;
  const bool is_data = format == "json" || format == "csv";
  const Table jobs = load_jobs(options.paths);
  const Report report =
      options.pivot ? pivot_report(jobs, options) : job_report(jobs, options, is_data);
  if (is_data) {
    (format == "json" ? results::print_json : results::print_csv)(std::cout, report.table);
    results::print_notes(std::cerr, report.notes);
  } else {
    (format == "markdown" ? results::print_markdown : results::print_aligned)(std::cout, report);
  }
  if (!std::cout.flush()) {
    throw SetupError("cannot write to standard output");
  }
  return ExitStatus::finished;
}

}  // namespace

Command results_command() {
  const auto options = std::make_shared<ResultsOptions>();
  std::vector<Option> list{
      {"PATH...", &options->paths, "Run directories or results.h5 files"},
      {"--format table|csv|json|markdown", &options->format, "CSV and JSON hold every column"},
      {"--json", &options->json, "The same as --format json"},
      {"--sort COLUMN,...", &options->sort, "Order the rows; -COLUMN descends"},
      {"--pivot ROW,COLUMN", &options->pivot, "Show one metric by the values of two columns"},
      {"--metric COLUMN", &options->metric, "What the pivot shows; test_accuracy by default"},
  };
  std::vector<Example> examples{
      {"runs/study", "Show the settings that vary, and the metrics"},
  };
  return {"results", "Print the results of runs as one table", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
