#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runner/coordinator/workload.h"
#include "schedulers/packing/scheduler.h"

namespace packrun {

/// Keeps track of the checkpoints that workers write, and tells the scheduler of them.
class CheckpointIndex {
 public:
  /// Both must outlive it.
  CheckpointIndex(const Workload& workload, Scheduler& scheduler);

  /// Finds that of an earlier launch, for a job that the scheduler has just been given.
  void look_for(JobIndex job);

  /// Whether that checkpoint, if there was one, was made by a compiled model.
  std::optional<bool> was_compiled(JobIndex job) const;

  /// Of a running job. Returns whether the job had none that was as far on.
  bool on_saved(JobIndex job, double fraction);
  /// The job could not use its checkpoint, so any that it writes now is progress.
  void on_restarted(JobIndex job) { furthest_[job] = 0; }
  /// Its worker may have written one that it had no time to report.
  void on_worker_died(JobIndex job) { furthest_.try_emplace(job, 0); }

  /// No worker may have the job.
  void remove(JobIndex job);

 private:
  const Workload* workload_;
  Scheduler* scheduler_;
  std::set<std::string> found_at_start_;  ///< ids
  std::map<JobIndex, double> furthest_;   ///< for each job that may have one
  std::map<JobIndex, bool> was_compiled_;
};

}  // namespace packrun
