#pragma once

#include <functional>
#include <string>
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
/// which jobs are to run again. Only the jobs that `is_own` are looked at. Returns their ids.
std::vector<std::string> remove_stale_checkpoints(
    const Record& record, const RunDirectory& directory, const Launch& launch,
    const std::function<bool(const std::string&)>& is_own);

}  // namespace packrun::record
