#pragma once

#include <vector>

#include "runner/record/record.h"
#include "runner/record/run_store.h"
#include "runner/record/saved_files.h"

namespace packrun::record {

/// Decides which of a launch's jobs must run. The record must know the launch and the jobs.
Backlog find_backlog(const Record& record, const SavedFiles& files, const Launch& launch,
                     const std::vector<Job>& jobs);

/// Whether the launch's --rerun or --retry-failed is for this job.
bool is_asked_again(const Record& record, const Launch& launch, const JobRecord& job);

/// Those of finished jobs, and under --rerun those of all the launch's jobs. The record must know
/// which jobs are to run again. Returns the ids of their jobs.
std::vector<std::string> remove_stale_checkpoints(const Record& record,
                                                  const RunDirectory& directory,
                                                  const Launch& launch);

}  // namespace packrun::record
