#pragma once

#include <optional>
#include <vector>

#include "runner/coordinator/coordinator.h"
#include "runner/search/asha.h"
#include "runner/search/best_of.h"
#include "runner/search/searches.h"

namespace packrun {

/// One use of `packrun run`, on rank 0: from a checked manifest and the record to results.h5.
class Launcher {
 public:
  /// Records the launch, and fills the workload's table: each job of the manifest, as the record
  /// has left it, and what the sources make of that. All but `launch` must outlive it.
  Launcher(CheckedManifest& checked, RunStore& store, const Launch& launch, Workload& workload,
           std::vector<JobSource*> further_sources = {});

  /// Its counts and notes. The table says which jobs are left.
  const Backlog& backlog() const { return backlog_; }

  /// As coordinate(), and then writes the results.
  RunEnd lead(Cluster& cluster, RunObserver& observer, std::optional<double> seconds_allowed);

  /// Whether a job has failed, now or earlier, or was skipped for want of another's result.
  bool has_failures() const;

 private:
  RunStore& store_;
  Workload& workload_;
  Asha asha_;
  Placeholders placeholders_;
  BestOf best_of_;
  Searches searches_;
  Backlog backlog_;
  std::optional<JobIntake> intake_;
};

}  // namespace packrun
