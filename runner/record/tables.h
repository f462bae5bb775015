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

/// Only `jobs` and `superseded`.
results::Results job_tables(const Record& record);

}  // namespace packrun::record
