// The run directories and results files that `results`, `merge` and `report` are given.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runner/cli/command.h"
#include "runner/record/run_reader.h"

namespace packrun::cli {

Option paths_argument(std::vector<std::string>* target);

/// `load` is one of record/run_reader.h. Changes nothing, and throws SetupError.
results::Results load_merged(const std::vector<std::string>& paths,
                             results::Results (*load)(const std::filesystem::path&));

/// Throws SetupError unless `output` is new, or is an earlier output that is neither one of `paths`
/// nor the results of a run.
void check_output(const std::filesystem::path& output,
                  bool (*is_earlier_output)(const std::filesystem::path&),
                  const std::vector<std::string>& paths);

}  // namespace packrun::cli
