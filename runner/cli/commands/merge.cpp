#include <algorithm>
#include <iostream>

#include "runner/cli/sources.h"
#include "runner/results/query/filter.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"

namespace packrun::cli {
namespace {

struct MergeOptions {
  std::vector<std::string> paths;
  std::string output;
  std::optional<std::string> predictions;
};

ExitStatus execute(const MergeOptions& options) {
  check_output(options.output, results::is_results_file, options.paths);
  results::Results merged = load_merged(options.paths, record::load_results);
  if (options.predictions) {
    const std::vector<std::string> ids = results::split_list(*options.predictions);
    std::erase_if(merged.predictions, [&](const auto& member) {
      return std::ranges::count(ids, member.first.substr(0, member.first.find('-'))) == 0;
    });
  }
  for (const std::string& job : results::write_results_file(options.output, merged)) {
    std::cerr << "warning: predictions are left out, since "
              << printable(merged.predictions.at(job).file.string()) << " cannot be read\n";
  }
  std::cerr << "Wrote " << counted(merged.jobs.rows(), "job") << " to " << printable(options.output)
            << '\n';
  return ExitStatus::finished;
}

}  // namespace

Command merge_command() {
  const auto options = std::make_shared<MergeOptions>();
  std::vector<Option> list{
      paths_argument(&options->paths),
      {"--output FILE", &options->output, "The HDF5 file to write", {}, /*must_be_given=*/true},
      {"--predictions ID,...", &options->predictions, "Keep only these jobs' predictions, or none"},
  };
  std::vector<Example> examples{
      {"runs/* --output all.h5", "Keep every run in one file"},
  };
  return {"merge", "Combine runs into one HDF5 file", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
