// A run as tables.
#pragma once

#include <filesystem>
#include <vector>

#include "runner/protocol/run_directory.h"
#include "runner/results/results_file.h"

namespace packrun::record {

class Record;
struct JobRecord;

results::Table job_table(const std::vector<const JobRecord*>& records);

results::Results tabulate(const Record& record, const RunDirectory& directory);

/// The jobs of a results file or a run directory. A directory's come from its journal if it has
/// one, since its results.h5 may be behind. Changes nothing; throws SetupError.
results::Table load_job_table(const std::filesystem::path& path);

}  // namespace packrun::record
