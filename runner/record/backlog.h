#pragma once

#include <vector>

#include "runner/record/record.h"
#include "runner/record/run_store.h"

namespace packrun::record {

/// Decides which of a launch's jobs must run, and warns of kept results whose inputs have changed.
/// `inputs` holds each job's digest; the record must know the launch, the jobs and the digests.
Backlog find_backlog(const Record& record, const RunDirectory& directory, const Launch& launch,
                     const std::vector<Job>& jobs,
                     const std::unordered_map<std::string, std::string>& inputs);

/// Whether the launch's --rerun or --retry-failed is for this job.
bool is_asked_again(const Record& record, const Launch& launch, const JobRecord& job);

/// Whether the job has a result, but not the weights or predictions that are now asked of it.
bool lacks_something(const Job& job, const Result& result, const RunDirectory& directory);

/// Those of finished jobs, and under --rerun those of all the launch's jobs. The record must know
/// which jobs are to run again.
void remove_stale_checkpoints(const Record& record, const RunDirectory& directory,
                              const Launch& launch);

}  // namespace packrun::record
