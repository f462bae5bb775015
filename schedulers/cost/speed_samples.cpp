#include "schedulers/cost/speed_samples.h"

#include <algorithm>

namespace packrun {
namespace {

constexpr size_t kIntervals = 5;

}  // namespace

void SpeedSamples::reset() {
  by_job_.clear();
  readings_ = 0;
}

bool SpeedSamples::add(JobIndex job, const ProgressReport& report, size_t job_count) {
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

SpeedSamples::Reading SpeedSamples::take(JobIndex job) {
  std::vector<double>& intervals = by_job_.at(job).intervals;
  std::sort(intervals.begin(), intervals.end());
  const Reading reading{intervals.at(1), intervals.front()};
  intervals.clear();
  --readings_;
  return reading;
}

}  // namespace packrun
