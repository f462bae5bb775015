// Asynchronous successive halving (ASHA): which jobs of a search may train on.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/job/comparability.h"
#include "runner/job/job.h"
#include "runner/job/metric_goal.h"

namespace packrun {

/// Rung k, from 0, lies at min_epochs * reduction^k epochs. Of the n jobs of a cohort that have
/// started, ceil(n / reduction^(k+1)) may go on from it. A job is judged at every validation, on
/// its score at the last rung that it reached. So nobody waits for the others, and a job that
/// passed a rung only by being there first stops one validation later.
///
/// Jobs are named by id. One that was not entered is ignored.
class Asha {
 public:
  /// The job must have `early_stop.method: asha`. Its cohort are the jobs with the same name,
  /// data set, `early_stop`, `validate_every` and yardstick.
  void enter(const Job& job, int64_t steps_per_epoch, const Yardstick& yardstick);

  /// An earlier launch has settled that the job trains for this many steps.
  void settle(const std::string& id, int64_t last_step);

  // A job that starts again repeats these, to no effect.
  void on_started(const std::string& id);
  void on_reached(const std::string& id, const HistoryPoint& point);

  /// A job that failed or diverged leaves its cohort, as if it had never been in it.
  void on_ended(const std::string& id, JobState state);

  struct Ruling {
    bool stops = false;
    std::string reason;  ///< only the first time that it stops a job
  };

  /// On the validation at `step`, which the job has reported. Asked again, it says the same.
  Ruling judge(const std::string& id, int64_t step);

 private:
  struct Cohort {
    MetricGoal objective;
    double min_epochs = 0;
    int64_t reduction = 0;
    int64_t started = 0;
    std::vector<std::vector<double>> rungs;  ///< the finite scores at each, the best first
  };

  struct Contender {
    size_t cohort = 0;
    int64_t steps_per_epoch = 0;
    bool is_counted = false;
    bool is_unranked = false;    ///< it had a score that is no finite number
    std::vector<double> scores;  ///< at the rungs that it has reached, while it is counted
    int64_t cleared_step = 0;    ///< of the last validation from which it was let go on
    std::optional<int64_t> last_step;
  };

  Contender* find(const std::string& id);
  void withdraw(Contender& contender);
  std::string reason_to_stop(const Contender& contender) const;

  std::map<std::pair<std::vector<std::string>, Yardstick>, size_t> cohort_by_key_;
  std::vector<Cohort> cohorts_;
  std::unordered_map<std::string, Contender> contenders_;
};

}  // namespace packrun
