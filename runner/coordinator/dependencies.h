// Which jobs of a run may start, given what has become of those that they depend on.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/job/dependency.h"
#include "runner/job/job.h"
#include "schedulers/cost/index.h"

namespace packrun {

/// A job with `from` is skipped unless its parent leaves weights. One with `after` needs nothing
/// of the others, and is skipped only for a failure, which a later launch may mend. One with
/// `from.best` waits for all candidates, however they end.
class Dependencies {
 public:
  /// What becomes of a job that was blocked.
  struct Release {
    JobIndex job = 0;
    std::string why_skipped;  ///< empty if it may start
  };

  /// `earlier_end` says how a job has ended, if that was before this launch.
  Dependencies(const std::vector<Dependency>& dependencies,
               const std::function<std::optional<JobState>(JobIndex)>& earlier_end);

  /// Whether its release is still to come from take_releases().
  bool is_blocked(JobIndex job) const { return blocked_.contains(job); }

  /// Not for the jobs that it has skipped itself.
  void on_ended(JobIndex job, JobState state);

  /// For a job that is skipped for another reason than those that it waits for.
  void on_skipped(JobIndex job, bool follows_failure);

  /// Each blocked job is given once.
  std::vector<Release> take_releases();

 private:
  struct Wait {
    std::string name;
    bool needs_weights = false;
    bool ranks = false;
    size_t unended = 0;
    std::vector<JobIndex> later;
  };

  /// `state` is that of the job to blame, which for one that was skipped is further up.
  struct Fate {
    JobState state;
    bool was_skipped = false;
  };

  void count_down(Wait& wait, Fate fate);
  void pass_on();

  std::vector<Wait> waits_;
  std::unordered_map<size_t, std::vector<size_t>> waits_on_;  ///< by the earlier job
  std::unordered_map<size_t, size_t> blocked_;    ///< by how many waits; 0 once in `releases_`
  std::vector<std::pair<JobIndex, Fate>> ended_;  ///< not yet passed on
  std::vector<Release> releases_;
};

}  // namespace packrun
