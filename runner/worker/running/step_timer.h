#pragma once

#include <array>
#include <optional>

#include "runner/protocol/progress.h"
#include "runner/worker/plan/stopwatch.h"
#include "runner/worker/plan/timeline.h"

namespace packrun::worker {

/// Times a running job by when its work is seen to be complete.
class StepTimer {
 public:
  /// `main` is the phase whose batches count as steps.
  explicit StepTimer(Phase main, int64_t steps_done = 0) : main_(main), steps_done_(steps_done) {}

  /// Set-up is a segment's warm-up or capture. Its time is left out of the means.
  void complete(const Segment& segment, bool was_set_up);
  /// The job has just lost time to something other than its neighbours' steps.
  void disturb() { disturbed_at_ = Clock::now(); }

  /// The lane is empty and the next batch has not been read; and then it has.
  void starve() { starved_at_ = starved_at_.value_or(Clock::now()); }
  void feed(Phase phase);
  std::optional<Clock::time_point> starved_at() const { return starved_at_; }

  /// The mean time of a batch, with its wait for data; 0 until one has been timed.
  double batch_seconds(Phase phase) const;
  double data_seconds() const;
  /// Whether those means are fit for a profile.
  bool has_settled() const;

  /// All but the index and the fraction.
  JobProgress report();

 private:
  struct Tally {
    int64_t batches = 0;
    double seconds = 0;
  };

  const Tally& tally(Phase phase) const { return tallies_[static_cast<size_t>(phase)]; }

  Phase main_;
  int64_t steps_done_;
  std::array<Tally, kPhases.size()> tallies_;
  double starved_seconds_ = 0;
  std::optional<Clock::time_point> starved_at_;
  Clock::time_point completed_at_ = Clock::now();
  Clock::time_point stepped_at_ = completed_at_;
  Clock::time_point disturbed_at_ = completed_at_;
  Clock::time_point reported_step_at_;
};

}  // namespace packrun::worker
