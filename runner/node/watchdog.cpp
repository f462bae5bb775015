#include "runner/node/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace packrun {
namespace {

// For which one job may hold up the others of its worker, whatever its own limit.
constexpr double kSharedSeconds = 60;

// A longer gap between looks means that the watcher stood still, and probably the worker too.
constexpr double kLongestGapSeconds = 1;

// Some CUDA calls wait for every lane. If one had been still this long when the driving thread got
// stuck, it is a likelier cause than the job in whose name the call was made.
constexpr double kStillLaneSeconds = 2;

}  // namespace

bool Watchdog::Observation::update(const WorkerActivity::ThreadActivity& thread, double seconds) {
  const Observation now{thread.job, thread.changes};
  if (now.job != job || now.changes != changes) {
    *this = now;
    return true;
  }
  still_seconds += seconds;
  return false;
}

std::optional<Watchdog::Hang> Watchdog::look(const WorkerActivity& activity, bool is_shared,
                                             const LimitOf& limit_of) {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> gap = now - std::exchange(last_look_, now);
  const double seconds = std::min(gap.count(), kLongestGapSeconds);
  // Only the driving thread sees a lane move.
  if (driver_.update(activity.driver, seconds)) {
    lane_.update(activity.slowest_lane, seconds);
  }
  loader_.update(activity.loader, seconds);
  preparer_.update(activity.preparer, seconds);

  const auto limit = [&](const Observation& seen) {
    const double own = seen.is_of_job() ? limit_of(seen.job) : kOwnCodeSeconds;
    // Helpers may well take minutes, and the jobs that already run go on meanwhile.
    const bool is_helper = &seen == &loader_ || &seen == &preparer_;
    const bool holds_up_others = is_shared && activity.has_device && !is_helper;
    return holds_up_others ? std::min(own, kSharedSeconds) : own;
  };
  const auto hang = [&](const Observation& seen, uint64_t job, const char* what) {
    return Hang{job, fmt::format("hung: {} within {:g} s (see `hang_timeout` and `timeout`)", what,
                                 limit(seen))};
  };
  if (driver_.still_seconds > limit(driver_)) {
    const bool blames_lane = lane_.is_of_job() && lane_.still_seconds >= kStillLaneSeconds;
    const char* without_device = driver_.is_of_job() ? "it did not answer" : "it did not start";
    return hang(driver_, blames_lane ? lane_.job : driver_.job,
                activity.has_device ? "a step did not return" : without_device);
  }
  if (loader_.is_of_job() && loader_.still_seconds > limit(loader_)) {
    return hang(loader_, loader_.job, "the model and its data did not load");
  }
  if (preparer_.is_of_job() && preparer_.still_seconds > limit(preparer_)) {
    return hang(preparer_, preparer_.job, "its steps were not prepared");
  }
  if (lane_.is_of_job() && lane_.still_seconds > limit(lane_)) {
    return hang(lane_, lane_.job, "a step's kernels did not end, or its batch did not arrive,");
  }
  return std::nullopt;
}

}  // namespace packrun
