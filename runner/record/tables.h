// A run as tables.
#pragma once

#include <filesystem>

#include "runner/job/run_directory.h"
#include "runner/results/hdf5/results_file.h"

namespace packrun::record {

class Record;

results::Results tabulate(const Record& record, const RunDirectory& directory);

/// Replaces results.h5. The journal must hold all of the record, and no more.
void write_results(const Record& record, const RunDirectory& directory);

// These take a results file or a run directory. They change nothing, and throw SetupError.

/// The file that is read: a directory's journal if it has all of one, since its results.h5 may be
/// behind.
std::filesystem::path source_file(const std::filesystem::path& path);

/// Only `jobs` and `superseded`.
results::Results load_job_tables(const std::filesystem::path& path);

results::Results load_results(const std::filesystem::path& path);

}  // namespace packrun::record
