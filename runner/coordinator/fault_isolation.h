#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "runner/coordinator/workload.h"
#include "schedulers/packing/scheduler.h"

namespace packrun {

/// Finds out whom a fault belongs to: one job, one GPU, or nobody. It does that by telling the
/// scheduler how the jobs that were there are to run next. docs/reference/failures.md gives the
/// rules.
class FaultIsolation {
 public:
  /// A job's worker may be killed from outside this often between two of its checkpoints.
  static constexpr int kMostKills = 8;
  /// A GPU is given up once so many jobs in a row have failed there and finished on another.
  static constexpr int kMostFailuresInARow = 3;

  /// Both must outlive it.
  FaultIsolation(const Workload& workload, Scheduler& scheduler)
      : workload_(&workload), scheduler_(&scheduler) {}

  // For these two the jobs must still be running, as the scheduler sees it.

  /// True if the worker's only job is to blame. Otherwise none is.
  bool is_job_at_fault(const WorkerDied& death, DeviceIndex device);
  /// True if the job ran out of memory with all the room that there is.
  bool is_too_large(JobIndex job, DeviceIndex device);

  /// Whether the job must start in a worker that has run nothing else.
  bool is_isolated(JobIndex job) const;

  void on_saved(JobIndex job);
  /// Returns a GPU that this shows to be faulty.
  std::optional<DeviceIndex> on_ended(JobIndex job, DeviceIndex device, bool has_finished);
  /// The faults on that GPU were its own, so its suspects are let go.
  void on_retired(DeviceIndex device);

 private:
  struct Suspect {
    size_t incident = 0;  ///< shared by the suspects of one death; 0 if it is in none
    DeviceIndex device = 0;
    int deaths = 0;
    int kills = 0;
    int shortages = 0;
    bool is_isolated = false;
    bool is_accused = false;  ///< by more than having been there
    bool was_cleared = false;
    bool has_tried_another_gpu = false;
    std::optional<DeviceIndex> doubted_gpu;
  };

  bool excuses_kill(const std::vector<uint64_t>& jobs);
  void split(const WorkerDied& death, DeviceIndex device);
  void keep_together(const std::vector<JobIndex>& jobs, DeviceIndex device);
  bool tries_another_gpu(JobIndex job, DeviceIndex device);
  void clear(const std::function<bool(const Suspect&)>& is_innocent);

  const Workload* workload_;
  Scheduler* scheduler_;
  std::map<JobIndex, Suspect> suspects_;
  std::map<DeviceIndex, int> failures_in_a_row_;
  size_t last_number_ = 0;  ///< of incidents and of isolation groups
};

}  // namespace packrun
