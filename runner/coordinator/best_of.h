// Turns a manifest's open jobs into real ones, as their contests are decided.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runner/coordinator/workload.h"
#include "runner/record/run_store.h"
#include "runner/search/winner.h"
#include "runner/validation/checked_manifest.h"

namespace packrun {

/// Every launch decides anew from the record, so a job never stands for a winner that has been
/// overtaken. A variant's id names its winner, so one that has finished is not run again.
class BestOf {
 public:
  /// Both must outlive it.
  BestOf(CheckedManifest& checked, RunStore& store) : checked_(checked), store_(store) {}

  /// RunStore::begin(), after which it settles the jobs that wait for no candidate. The manifest
  /// is left with the stand-ins of the others. Winners are announced in the backlog's notes.
  Backlog begin(const Launch& launch);

  /// Sets the workload's `settle` for those others. It must not move.
  void attach(const Backlog& backlog, Workload& workload);

  /// How many jobs are skipped only because `sweep.exclude` does not want them for the winner.
  size_t excluded_jobs() const;

 private:
  struct Settled {
    size_t variant = 0;
    Job job;
    Backlog backlog;  ///< of that job alone
    std::string note;
  };

  void spare_beaten_candidates();
  std::vector<Candidate> entrants_of(const Selection& contest) const;
  const std::optional<Winner>& winner_of(size_t contest);
  const Settled* try_to_settle(size_t place);
  std::string record_winner(const Selection& contest, const Winner& winner, Job& job) const;
  Settlement settle_in(Workload& workload, JobIndex index);
  Settlement failure_to_settle(size_t place);

  CheckedManifest& checked_;
  RunStore& store_;
  Selections& contests_ = checked_.manifest.contests;
  std::vector<std::string> ids_;  ///< by place, since the jobs move into the workload
  std::map<size_t, std::optional<Winner>> winners_;  ///< by contest, once it is over
  std::map<size_t, Settled> settled_;                ///< by place
  std::vector<size_t> places_;                       ///< by index in the workload
};

}  // namespace packrun
