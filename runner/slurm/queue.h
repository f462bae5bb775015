// Talking to Slurm's controller, through its own programs. These throw SetupError with its words.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "runner/slurm/tool.h"

namespace packrun::slurm {

struct JobId {
  std::string number;   ///< or NUMBER_TASK, for a task of an array
  std::string cluster;  ///< empty for the local one
};

struct JobStatus {
  std::string state;   ///< such as PENDING; whatever ends a job, it is COMPLETING at first
  std::string reason;  ///< such as TimeLimit
  std::optional<int64_t> end_time;
  std::optional<int64_t> preempt_time;
  int restarts = 0;
  int exit_status = 0;     ///< of the script; 0 also if a signal ended it
  std::string number;      ///< as in JobId
  std::string own_number;  ///< its SLURM_JOB_ID, which each task of an array has too

  bool is_over() const;
};

/// `arguments` end with the script.
JobId submit(const Words& arguments);

/// None if Slurm does not know the job, as some minutes after it ends.
std::optional<JobStatus> status_of(const JobId& job);

/// Of each task of an array, and each part of a heterogeneous job.
std::vector<JobStatus> statuses_of(const JobId& job);

void cancel(const JobId& job);

/// Without `even_if_ended`, Slurm leaves alone a job that has ended, such as by scancel.
void requeue(const JobId& job, bool even_if_ended);

/// Waits until the job, or every task of it, is over, through any requeues, and calls `meanwhile`
/// about twice a second. Returns what Slurm last said of each, which may be from before its end.
std::vector<JobStatus> watch(const JobId& job, const std::function<void()>& meanwhile,
                             std::ostream& warnings);

}  // namespace packrun::slurm
