// results.h5, whose layout docs/results.md describes. HDF5 may not be thread-safe: call these from
// one thread at a time.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runner/results/table.h"

namespace packrun::results {

/// Where a job's predictions lie.
struct SavedOutputs {
  std::filesystem::path file;
  std::string member;  ///< of /predictions in a results file; empty for a safetensors file
};

/// All text must be UTF-8 without NUL.
struct Results {
  std::string name;
  std::string manifest_text;
  Table jobs;
  Table history;
  Table decisions;
  Table launches;
  Table runs;  ///< those that were merged; without rows for a single run
  std::map<std::string, SavedOutputs> predictions;  ///< by job id
  std::string journal_mark;  ///< names the state of a run's journal; written, but not read back
};

/// Replaces the file as a whole, or throws and leaves it as it was. Predictions that cannot be read
/// are left out, so that they cost no other result; their names are returned.
std::vector<std::string> write_results_file(const std::filesystem::path& path,
                                            const Results& results);

/// Throws SetupError if a newer packrun wrote the file. A missing or damaged one passes.
void refuse_to_replace_newer(const std::filesystem::path& path);

// These fork, so call them before starting threads.

/// Whether it says that it is one, of a version that can be read.
bool is_results_file(const std::filesystem::path& path);

// These throw SetupError if it is not.

Table read_job_table(const std::filesystem::path& path);

/// Empty if it has none.
std::string read_journal_mark(const std::filesystem::path& path);

Results read_results_file(const std::filesystem::path& path);

}  // namespace packrun::results
