// results.h5, whose layout docs/reference/formats.md describes. HDF5 may not be thread-safe: call
// these from one thread at a time.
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
  // The rest is for a safetensors file.
  std::string checksum;                    ///< empty if it is unknown
  std::filesystem::path copy;              ///< a results file that may have what it has lost
  std::vector<std::string> names_in_copy;  ///< where to look there
};

/// All text must be UTF-8 without NUL.
struct Results {
  std::string name;
  std::string manifest_text;
  Table jobs;
  Table superseded;
  Table history;
  Table decisions;
  Table launches;
  Table files;  ///< those behind each digest of inputs
  Table runs;   ///< those that were merged; without rows for a single run
  std::map<std::string, SavedOutputs> predictions;  ///< by job id, or by `stored_as`
  // The state of a run's journal. These are written, but not read back.
  std::string journal_mark;
  uintmax_t journal_bytes = 0;
};

/// Replaces the file as a whole, or throws and leaves it as it was. Predictions that cannot be read
/// are left out, so that they cost no other result; their names are returned.
std::vector<std::string> write_results_file(const std::filesystem::path& path,
                                            const Results& results);

/// Throws SetupError if a newer packrun wrote the file. A missing or damaged one passes.
void refuse_to_replace_newer(const std::filesystem::path& path);

/// 0 if it does not say, or cannot be read.
uintmax_t read_journal_bytes(const std::filesystem::path& path);

// These fork, so call them before starting threads.

/// Whether it says that it is one, of a version that can be read.
bool is_results_file(const std::filesystem::path& path);

// These throw SetupError if it is not.

/// Only `jobs` and `superseded`.
Results read_job_tables(const std::filesystem::path& path);

/// Empty if it has none.
std::string read_journal_mark(const std::filesystem::path& path);

Results read_results_file(const std::filesystem::path& path);

}  // namespace packrun::results
