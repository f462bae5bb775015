// Rank 0's loop: it tells the scheduler what happened, carries out what that decides, and records
// both.
#pragma once

#include <string>

#include "runner/cluster/cluster.h"
#include "runner/coordinator/run_end.h"
#include "runner/coordinator/run_recorder.h"
#include "runner/coordinator/workload.h"

namespace packrun {

/// Hears how a run is going. Jobs are named by their place in Workload::jobs.
class RunObserver {
 public:
  RunObserver() = default;
  RunObserver(const RunObserver&) = delete;
  RunObserver& operator=(const RunObserver&) = delete;
  virtual ~RunObserver() = default;

  /// Also when it starts, with a fraction of 0.
  virtual void on_progress(JobIndex job, double fraction) = 0;
  /// It is waiting to start again.
  virtual void on_returned(JobIndex job) = 0;
  virtual void on_note(JobIndex job, const std::string& note) = 0;
  /// Only once the outcome is safely in the journal.
  virtual void on_ended(JobIndex job, const JobOutcome& outcome) = 0;
  /// At least a few times a second.
  virtual void on_tick() = 0;
};

/// Runs until every job has ended, or until a run that is cut short has drained. Either way the
/// ledger is synced, and no job is left recorded as running. Throws if a rank or a GPU failed.
RunEnd coordinate(const Workload& workload, Cluster& cluster, RunRecorder& ledger,
                  RunObserver& observer);

}  // namespace packrun
