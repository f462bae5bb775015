#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/coordinator/dependencies.h"
#include "runner/coordinator/workload.h"
#include "runner/record/run_store.h"
#include "runner/search/job_source.h"
#include "runner/validation/shared_starts.h"

namespace packrun {

/// A job's way to the scheduler: it is checked, journalled, and held until the jobs that it depends
/// on have ended.
class JobIntake final : public JobSink {
 public:
  struct News {
    std::vector<JobIndex> added;  ///< to the work of this launch
    std::vector<JobIndex> ready;
    std::vector<JobEnded> ended;  ///< without having started
    std::vector<JobNote> notes;
    int64_t failures = 0;       ///< of those that ended, how many failed their check
    bool has_new_jobs = false;  ///< in the journal, which is to be synced before they start
  };

  /// All must outlive it.
  JobIntake(Workload& workload, RunRecorder& recorder, std::vector<JobSource*> sources = {});

  /// Before the first take_news(). What the sources find finished, and their reasons, go to the
  /// backlog's counts and notes.
  void resume(const record::Record& record, Backlog& backlog);

  /// The recorder has the outcome.
  void on_ended(JobIndex job, JobState state);

  /// What follows from the events so far. Never waits.
  News take_news();

  /// Whether news may come from outside the cluster, so that take_news() should come soon.
  bool is_waiting() const;

  const std::vector<JobSource*>& sources() const { return sources_; }

  const Job& job(JobIndex job) const override { return jobs_[job].job; }
  bool has_ended(JobIndex job) const override { return jobs_.in<JobTable::Ended>(job) != nullptr; }
  bool is_elsewhere(JobIndex job) const override {
    return jobs_.in<JobTable::Elsewhere>(job) != nullptr;
  }
  JobIndex add(Job job) override;
  void resolve(JobIndex placeholder, Job job, std::string reason) override;
  void skip(JobIndex placeholder, std::string reason, bool follows_failure) override;

 private:
  struct Arrival {
    JobIndex index;
    Job job;
    std::string reason;
  };

  struct Skip {
    JobIndex job;
    std::string reason;
    bool follows_failure = false;
  };

  void start();
  bool admit(Arrival& arrival);
  bool advance_sources();
  bool inspect_finished_jobs(const record::Record& record);
  bool follow_inspection();
  ValidationClient& inspector() { return inspector_ ? *inspector_ : inspector_.emplace(); }
  void introduce(JobIndex job);
  void release(JobIndex job);
  void end_unstarted(JobIndex job, const JobOutcome& outcome);
  bool record_skip(JobIndex job, const std::string& reason);
  bool pass_on();

  Workload& workload_;
  JobTable& jobs_ = workload_.jobs;
  RunRecorder& recorder_;
  std::vector<JobSource*> sources_;
  Backlog* backlog_ = nullptr;                ///< during resume()
  std::optional<Dependencies> dependencies_;  ///< from the first take_news()
  std::list<Arrival> unchecked_;
  std::optional<ValidationClient> inspector_;  ///< with a worker of its own, once one is needed
  bool is_inspecting_ = false;                 ///< the first of `unchecked_`
  SharedStarts starts_;
  std::map<JobIndex, std::string> refusals_;  ///< of late jobs that share a start
  std::deque<Skip> skips_;
  std::deque<JobIndex> ended_;  ///< of which the sources have not heard
  News news_;
};

}  // namespace packrun
