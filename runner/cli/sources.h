// The run directories and results files that `results`, `merge` and `report` are given.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runner/cli/command.h"
#include "runner/results/hdf5/results_file.h"

namespace packrun::cli {

Option paths_argument(std::vector<std::string>* target);

// These merge what they read. They change nothing, and throw SetupError.

/// Only `jobs` and `superseded`.
results::Results load_jobs(const std::vector<std::string>& paths);

results::Results load_results(const std::vector<std::string>& paths);

/// Throws SetupError unless `output` is new, or is an earlier output that is neither one of `paths`
/// nor the results of a run.
void check_output(const std::filesystem::path& output,
                  bool (*is_earlier_output)(const std::filesystem::path&),
                  const std::vector<std::string>& paths);

}  // namespace packrun::cli
