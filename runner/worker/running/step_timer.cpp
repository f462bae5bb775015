#include "runner/worker/running/step_timer.h"

#include <algorithm>
#include <utility>

namespace packrun::worker {
namespace {

constexpr int64_t kLeastTimedSteps = 2;
constexpr double kLeastTimedSeconds = 0.2;

}  // namespace

void StepTimer::complete(const Segment& segment, bool was_set_up) {
  const Clock::time_point now = Clock::now();
  const double seconds = in_seconds(now - std::exchange(completed_at_, now));
  if (was_set_up) {
    disturbed_at_ = now;
  } else {
    Tally& sum = tallies_[static_cast<size_t>(segment.phase)];
    sum.batches += segment.batches;
    sum.seconds += seconds;
  }
  if (segment.phase == main_) {
    steps_done_ += segment.batches;
    stepped_at_ = now;
  }
}

void StepTimer::feed(Phase phase) {
  const std::optional<Clock::time_point> since = std::exchange(starved_at_, std::nullopt);
  if (since && phase == main_ && tally(main_).batches > 0) {
    starved_seconds_ += in_seconds(Clock::now() - *since);
  }
}

double StepTimer::batch_seconds(Phase phase) const {
  return tally(phase).seconds / static_cast<double>(std::max<int64_t>(tally(phase).batches, 1));
}

double StepTimer::data_seconds() const {
  return starved_seconds_ / static_cast<double>(std::max<int64_t>(tally(main_).batches, 1));
}

bool StepTimer::has_settled() const {
  return tally(main_).batches >= kLeastTimedSteps && tally(main_).seconds >= kLeastTimedSeconds;
}

JobProgress StepTimer::report() {
  // A speed is taken between the last steps of two reports, and not between the reports.
  const bool is_steady = disturbed_at_ <= std::exchange(reported_step_at_, stepped_at_);
  return {.steps_done = steps_done_,
          .seconds = in_seconds(stepped_at_.time_since_epoch()),
          .is_steady = is_steady};
}

}  // namespace packrun::worker
