#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runner/manifest/manifest.h"
#include "runner/record/run_store.h"
#include "runner/search/job_source.h"
#include "runner/search/placeholders.h"
#include "runner/search/winner.h"

namespace packrun {

/// Resolves the jobs of each `from.best` once its candidates have ended.
///
/// Every launch decides anew from the record, so a job never stands for a winner that has been
/// overtaken. A job's id names its winner, so one that has finished is not run again.
class BestOf final : public JobSource {
 public:
  /// All must outlive it.
  BestOf(const Manifest& manifest, RunStore& store, Placeholders& placeholders);

  /// Makes the manifest's jobs those that RunStore::begin() is to list.
  void prepare(CheckedManifest& checked, bool rerun);

  void resume(const record::Record& /*record*/, JobSink& sink) override { sink_ = &sink; }
  bool advance() override;

 private:
  std::vector<Candidate> candidates_of(const Selection& selection,
                                       const std::vector<size_t>& indices,
                                       const std::function<const Job&(size_t)>& job_at) const;
  void spare_beaten_candidates(std::vector<Job>& jobs, const std::map<size_t, Job>& made);
  void decide(size_t number);
  std::string describe(const Selection& selection, const Winner& winner) const;

  const Manifest& manifest_;
  const Selections& selections_ = manifest_.selections;
  RunStore& store_;
  Placeholders& placeholders_;
  JobSink* sink_ = nullptr;
  std::vector<size_t> ended_;  ///< by selection, how many of its first candidates have
};

}  // namespace packrun
