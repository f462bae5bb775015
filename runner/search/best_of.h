#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "runner/record/run_store.h"
#include "runner/search/job_source.h"
#include "runner/search/winner.h"

namespace packrun {

/// Resolves the jobs of each `from.best` once its candidates have ended.
///
/// Every launch decides anew from the record, so a job never stands for a winner that has been
/// overtaken. A job's id names its winner, so one that has finished is not run again.
class BestOf final : public JobSource {
 public:
  /// Both must outlive it.
  BestOf(const Manifest& manifest, RunStore& store);

  /// Makes the manifest's jobs those that RunStore::begin() is to list.
  void prepare(std::vector<Job>& jobs, bool rerun);

  void resume(const record::Record& record, JobSink& sink) override;
  void on_ended(JobIndex /*job*/, JobState /*state*/) override { decide_what_is_due(); }

  /// How many jobs are skipped only because `sweep.exclude` does not want them for the winner.
  size_t excluded_jobs() const { return excluded_.size(); }

 private:
  bool is_placeholder(size_t index, const Job& job) const;
  std::vector<Candidate> candidates_of(const Selection& selection,
                                       const std::function<const Job&(size_t)>& job_at) const;
  void spare_beaten_candidates(std::vector<Job>& jobs);
  void decide_what_is_due();
  void decide(size_t number);
  std::string describe(const Selection& selection, const Winner& winner) const;
  void hand_in(size_t index, std::map<size_t, Job>& made, const std::string& reason);
  void exclude(size_t index);

  const Manifest& manifest_;
  const Selections& selections_ = manifest_.selections;
  RunStore& store_;
  JobSink* sink_ = nullptr;
  std::vector<size_t> ended_;  ///< by selection, how many of its first candidates have
  std::set<size_t> excluded_;
};

/// The deferred jobs, by index, if the winners are again those that the record has.
std::map<size_t, Job> jobs_of_last_winners(const Manifest& manifest, const record::Record& record);

}  // namespace packrun
