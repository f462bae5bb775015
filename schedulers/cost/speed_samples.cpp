#include "schedulers/cost/speed_samples.h"

#include <algorithm>

namespace packrun {
namespace {

constexpr size_t kIntervals = 5;

}  // namespace

void SpeedSamples::reset() {
  tracks_.clear();
  readings_ = 0;
}

bool SpeedSamples::add(JobIndex job, const ProgressReport& report, size_t job_count) {
  if (!report.is_steady) {
    reset();
    return false;
  }
  Track& track = tracks_.try_emplace(job, Track{report}).first->second;
  const auto steps = static_cast<double>(report.steps_done - track.last.steps_done);
  const double seconds = report.seconds - track.last.seconds;
  if (steps <= 0 || seconds <= 0) {
    return false;
  }
  track.last = report;
  // Until every job has reported, some are still loading and the others have more room.
  if (tracks_.size() == job_count && track.intervals.size() < kIntervals) {
    track.intervals.push_back(seconds / steps);
    readings_ += track.intervals.size() == kIntervals ? 1 : 0;
  }
  return readings_ == job_count;
}

SpeedSamples::Reading SpeedSamples::take(JobIndex job) {
  std::vector<double>& intervals = tracks_.at(job).intervals;
  std::sort(intervals.begin(), intervals.end());
  const Reading reading{intervals.at(1), intervals.front()};
  intervals.clear();
  --readings_;
  return reading;
}

}  // namespace packrun
