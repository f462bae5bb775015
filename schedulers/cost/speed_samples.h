// Measures how fast the jobs on one GPU go, over a stretch in which nothing else changed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "schedulers/cost/needs.h"

namespace packrun {

struct ProgressReport {
  double fraction = 0;
  int64_t steps_done = 0;
  double seconds = 0;      ///< on any one clock, when the last of those steps was seen complete
  bool is_steady = false;  ///< it has been neither set up nor paused since its last report
};

class SpeedSamples {
 public:
  /// The seconds of one step. A validation or a neighbour's set-up spoils some intervals, and only
  /// ever makes them slower, so both figures come from the fast end.
  struct Reading {
    double typical = 0;
    double fastest = 0;
  };

  /// To be called when a job comes or goes.
  void reset() {
    by_job_.clear();
    readings_ = 0;
  }

  /// Returns true once each of the GPU's `job_count` jobs has a reading.
  bool add(JobIndex job, const ProgressReport& report, size_t job_count) {
    if (!report.is_steady) {
      reset();
      return false;
    }
    Intervals& measured = by_job_.try_emplace(job, Intervals{report}).first->second;
    const auto steps = static_cast<double>(report.steps_done - measured.last.steps_done);
    const double seconds = report.seconds - measured.last.seconds;
    if (steps <= 0 || seconds <= 0) {
      return false;
    }
    measured.last = report;
    // Until every job has reported, some are still loading and the others have more room.
    if (by_job_.size() == job_count && measured.intervals.size() < kIntervals) {
      measured.intervals.push_back(seconds / steps);
      readings_ += measured.intervals.size() == kIntervals ? 1 : 0;
    }
    return readings_ == job_count;
  }

  /// The job's next reading starts here.
  Reading take(JobIndex job) {
    std::vector<double>& intervals = by_job_.at(job).intervals;
    std::sort(intervals.begin(), intervals.end());
    const Reading reading{intervals.at(1), intervals.front()};
    intervals.clear();
    --readings_;
    return reading;
  }

 private:
  static constexpr size_t kIntervals = 5;

  struct Intervals {
    ProgressReport last;
    std::vector<double> intervals;
  };

  std::map<JobIndex, Intervals> by_job_;
  size_t readings_ = 0;
};

}  // namespace packrun
