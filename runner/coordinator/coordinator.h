// Rank 0's loop: it tells the scheduler what happened, carries out what that decides, and records
// both.
#pragma once

#include <optional>
#include <string>

#include "runner/cluster/cluster.h"
#include "runner/coordinator/job_intake.h"
#include "runner/coordinator/run_end.h"

namespace packrun {

/// Hears how a run is going. This one ignores it.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  /// It is part of this launch's work. This comes before any other news of it.
  virtual void on_added(JobIndex /*job*/) {}
  /// The scheduler has it, so its needs are no longer those of a placeholder.
  virtual void on_ready(JobIndex /*job*/) {}
  /// Also when it starts, with a fraction of 0.
  virtual void on_progress(JobIndex /*job*/, double /*fraction*/) {}
  /// It is waiting to start again.
  virtual void on_returned(JobIndex /*job*/) {}
  virtual void on_note(JobIndex /*job*/, const std::string& /*note*/) {}
  /// Only once the outcome is safely in the journal.
  virtual void on_ended(JobIndex /*job*/, const JobOutcome& /*outcome*/) {}
  /// At least a few times a second.
  virtual void on_tick() {}
};

/// Runs until every job has ended, or until a run that is cut short has drained, as it does on a
/// signal or after `seconds_allowed`. Either way the recorder is synced, and no job is left
/// recorded as running. Throws if a rank or a GPU failed.
RunEnd coordinate(Workload& workload, JobIntake& intake, Cluster& cluster, RunRecorder& recorder,
                  RunObserver& observer, std::optional<double> seconds_allowed = {});

}  // namespace packrun
