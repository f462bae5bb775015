#include <iostream>

#include "runner/cli/sources.h"
#include "runner/results/query/ranking.h"
#include "runner/support/files.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/views/html/page.h"

namespace packrun::cli {
namespace {

struct ReportOptions {
  std::vector<std::string> paths;
  std::string output = "report.html";
};

ExitStatus execute(const ReportOptions& options) {
  check_output(options.output, html::is_report_page, options.paths);
  results::Results results = load_merged(options.paths, record::load_results);
  const size_t old = results::keep_current(results.jobs);
  const size_t superseded = results.superseded.rows();
  const std::string left_out = old + superseded > 0 ? results::left_out_text(old, superseded) : "";
  replace_file(options.output, html::report_page(results, left_out));
  std::cerr << "Wrote a report on " << counted(results.jobs.rows(), "job") << " to "
            << printable(options.output) << '\n'
            << left_out << (left_out.empty() ? "" : "\n");
  return ExitStatus::finished;
}

}  // namespace

Command report_command() {
  const auto options = std::make_shared<ReportOptions>();
  std::vector<Option> list{
      paths_argument(&options->paths),
      {"--output FILE", &options->output, "The page to write; report.html by default"},
  };
  std::vector<Example> examples{
      {"runs/study --output study.html", "Make a page to open in a browser, or to send"},
      {"runs/*", "Compare all runs in report.html"},
  };
  return {"report", "Write one HTML page of tables and plots, which works offline", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
