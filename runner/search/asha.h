// Asynchronous successive halving (ASHA): which jobs of a search may train on.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "runner/job/comparability.h"
#include "runner/job/job.h"
#include "runner/job/metric_goal.h"
#include "runner/search/job_source.h"

namespace packrun {

/// Rung k, from 0, lies at min_epochs * reduction^k epochs. Of the n jobs of a cohort that have
/// started, ceil(n / reduction^(k+1)) may go on from it. A job is judged at every validation, on
/// its score at the last rung that it reached. So nobody waits for the others, and a job that
/// passed a rung only by being there first stops one validation later.
class Asha final : public JobSource {
 public:
  /// With `rerun`, it decides anew for the jobs that run again.
  explicit Asha(bool rerun = false) : rerun_(rerun) {}

  void resume(const record::Record& record, JobSink& sink) override;
  void on_checked(JobIndex job, const Inspection& inspection) override;
  void on_started(JobIndex job) override;
  void on_reached(JobIndex job, const HistoryPoint& point) override;
  /// Asked again, it says the same.
  Verdict on_validation(JobIndex job, int64_t step) override;
  /// A job that failed or diverged leaves its cohort, as if it had never been in it.
  void on_ended(JobIndex job, JobState state) override;

  /// The job must have `early_stop.method: asha`. Its cohort are the jobs with the same name,
  /// data set, `early_stop`, `validate_every` and basis. One that is not entered is ignored.
  void enter(JobIndex index, const Job& job, int64_t steps_per_epoch, const MetricBasis& basis);

  /// An earlier launch has decided that the job trains for this many steps.
  void fix_last_step(JobIndex job, int64_t step) { members_.at(job).last_step = step; }

 private:
  struct Cohort {
    MetricGoal goal;
    double min_epochs = 0;
    int64_t reduction = 0;
    int64_t started = 0;
    std::vector<std::vector<double>> rungs;  ///< the finite scores at each, the best first
  };

  struct Member {
    Cohort* cohort = nullptr;
    int64_t steps_per_epoch = 0;
    bool is_counted = false;
    bool is_unranked = false;    ///< it had a score that is no finite number
    std::vector<double> scores;  ///< at the rungs that it has reached, while it is counted
    int64_t cleared_step = 0;    ///< of the last validation from which it was let go on
    std::optional<int64_t> last_step;
    /// For a command, each line with the metric is an epoch and a step. This counts them.
    std::optional<int64_t> lines;
  };

  Member* find(JobIndex job);
  void withdraw(Member& member);
  std::string reason_to_stop(const Member& member) const;

  bool rerun_;
  const record::Record* record_ = nullptr;
  JobSink* sink_ = nullptr;
  std::unordered_map<std::string, size_t> last_culls_;  ///< among the record's decisions, by id
  std::map<std::tuple<std::string, std::string, MetricBasis>, Cohort> cohorts_;
  std::unordered_map<size_t, Member> members_;
};

}  // namespace packrun
