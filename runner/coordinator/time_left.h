#pragma once

#include <map>
#include <optional>
#include <vector>

#include "schedulers/cost/needs.h"

namespace packrun {

/// Estimates when a run will end from the speed that each kind of job has shown in it, and from how
/// many have run at once. Times are in seconds, on any one clock.
class TimeLeft {
 public:
  /// Again for a job that has not started, if its needs have changed.
  void on_added(JobIndex job, const JobNeeds& needs);
  /// Also when the job starts, with a fraction of 0.
  void on_progress(JobIndex job, double fraction, double now);
  void on_returned(JobIndex job);
  /// One that did not finish says nothing about the speed.
  void on_ended(JobIndex job, bool has_finished, double now);

  /// None until some speed is known.
  std::optional<double> seconds(double now) const;

  struct Running {
    double fraction = 0;
    double time = 0;  ///< of that fraction
  };
  const std::map<JobIndex, Running>& running() const { return running_; }

 private:
  struct Kind {
    double waiting_batches = 0;
    double timed_batches = 0;
    double timed_seconds = 0;
  };

  double batches_of(JobIndex job) const { return jobs_[job].batches; }
  Kind& kind_of(JobIndex job) { return kinds_[jobs_[job].kind]; }
  void learn(JobIndex job, const Running& reached);

  struct Size {
    KindIndex kind;
    double batches = 0;
  };

  std::vector<Size> jobs_;
  std::vector<Kind> kinds_;
  std::map<JobIndex, Running> running_;
  std::optional<double> first_start_;
};

}  // namespace packrun
