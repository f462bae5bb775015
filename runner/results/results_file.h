// results.h5, whose layout docs/results.md describes. HDF5 may not be thread-safe: call these from
// one thread at a time.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runner/results/table.h"

namespace packrun::results {

/// All text must be UTF-8 without NUL.
struct Results {
  std::string name;
  std::string manifest_text;
  Table jobs;
  Table history;
  Table decisions;
  Table launches;
  /// Safetensors files by job id. One that cannot be read is left out, so that it costs no other
  /// result.
  std::map<std::string, std::filesystem::path> predictions;
};

/// Replaces the file as a whole, or throws and leaves it as it was.
void write_results_file(const std::filesystem::path& path, const Results& results);

/// Throws SetupError if a newer packrun wrote the file. A missing or damaged one passes.
void refuse_to_replace_newer(const std::filesystem::path& path);

/// Throws SetupError if this is not a results file that this version can read. It forks,
/// so call it before starting threads.
Table read_job_table(const std::filesystem::path& path);

}  // namespace packrun::results
