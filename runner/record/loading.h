// Reading the tables of a results file or a run directory. These change nothing, and throw
// SetupError.
#pragma once

#include <filesystem>

#include "runner/results/hdf5/results_file.h"

namespace packrun::record {

/// The file that is read: a directory's journal if it has all of one, since its results.h5 may be
/// behind.
std::filesystem::path source_file(const std::filesystem::path& path);

/// Only `jobs` and `superseded`.
results::Results load_job_tables(const std::filesystem::path& path);

results::Results load_results(const std::filesystem::path& path);

}  // namespace packrun::record
