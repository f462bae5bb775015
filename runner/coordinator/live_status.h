#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "runner/coordinator/coordinator.h"
#include "runner/coordinator/time_left.h"
#include "runner/record/record.h"

namespace packrun {

/// Follows how far a launch has got, and publishes that each second for `packrun status`.
class LiveStatus : public RunObserver {
 public:
  /// Both must outlive it, and the store must have begun the launch.
  LiveStatus(const Workload& workload, RunStore& store) : jobs_(&workload.jobs), store_(&store) {}

  void on_added(JobIndex job) override {
    on_ready(job);
    ++added_;
  }
  void on_ready(JobIndex job) override { time_left_.on_added(job, (*jobs_)[job].needs); }
  void on_progress(JobIndex job, double fraction) override {
    time_left_.on_progress(job, fraction, elapsed());
  }
  void on_returned(JobIndex job) override { time_left_.on_returned(job); }
  void on_ended(JobIndex job, const JobOutcome& outcome) override;
  void on_tick() override;

  size_t jobs() const { return added_; }
  size_t ended() const { return ended_; }
  /// Of the jobs that have ended.
  size_t count(JobState state) const { return counts_.contains(state) ? counts_.at(state) : 0; }

 protected:
  const record::JobRecord& record_of(JobIndex job) const {
    return *store_->record().find((*jobs_)[job].job.id);
  }
  const std::map<JobIndex, TimeLeft::Running>& running() const { return time_left_.running(); }
  std::optional<double> seconds_left() const { return seconds_left_; }
  /// In seconds.
  double elapsed() const;

 private:
  const JobTable* jobs_;
  RunStore* store_;
  TimeLeft time_left_;
  std::optional<double> seconds_left_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_publishing_ = 0;
  std::map<JobState, size_t> counts_;
  size_t added_ = 0;
  size_t ended_ = 0;
};

}  // namespace packrun
