// The Slurm jobs that belong to a run directory.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/record/record.h"
#include "runner/slurm/queue.h"

namespace packrun::cli {

/// What `packrun submit` did last.
struct Submission {
  slurm::JobId job;
  std::vector<std::string> earlier;  ///< the numbers of jobs that were still in the queue
  std::string command;               ///< for a shell: submits what is left
  std::string folder;                ///< where that was typed
  bool has_log_elsewhere = false;
};

void write_submission(const RunDirectory& directory, const Submission& submission);

/// None also in a copy of the directory, to which the job does not belong.
std::optional<Submission> read_submission(const RunDirectory& directory);

struct QueuedJob {
  slurm::JobId id;  ///< of one task, for an array
  slurm::JobStatus status;
};

/// Those that have not ended: submitted ones, and others that will start the run again. An
/// allocation that goes on without the run, such as a shell's, is none. Throws SetupError if Slurm
/// cannot be asked.
std::vector<QueuedJob> queued_jobs(const RunDirectory& directory, const record::Record& record);

/// Such as "Slurm job 7 is PENDING: Resources". There must be one.
std::string describe(const std::vector<QueuedJob>& jobs);

/// The logs that Slurm has written into the directory, in order.
std::vector<std::filesystem::path> slurm_logs(const RunDirectory& directory);

/// Why a job can end without a log.
inline constexpr const char* kNoLogAdvice =
    "Slurm could not write its log, so the node probably does not see this directory. Choose an "
    "--output on a file system that all the nodes share";

}  // namespace packrun::cli
