// Measures how fast the jobs on one GPU go, over a stretch in which nothing else changed.
#pragma once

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
  void reset();

  /// Returns true once each of the GPU's `job_count` jobs has a reading.
  bool add(JobIndex job, const ProgressReport& report, size_t job_count);
  /// The job's next reading starts here.
  Reading take(JobIndex job);

 private:
  struct Intervals {
    ProgressReport last;
    std::vector<double> intervals;
  };

  std::map<JobIndex, Intervals> by_job_;
  size_t readings_ = 0;
};

}  // namespace packrun
