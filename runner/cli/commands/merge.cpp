#include <iostream>

#include "runner/cli/sources.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"

namespace packrun::cli {
namespace {

struct MergeOptions {
  std::vector<std::string> paths;
  std::string output;
};

ExitStatus execute(const MergeOptions& options) {
  check_output(options.output, results::is_results_file, options.paths);
  const results::Results merged = load_merged(options.paths, record::load_results);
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
  };
  std::vector<Example> examples{
      {"runs/* --output all.h5", "Keep every run in one file"},
  };
  return {"merge", "Combine runs into one HDF5 file", std::move(list), std::move(examples),
          [options] { return execute(*options); }};
}

}  // namespace packrun::cli
