// How a run ends.
#pragma once

#include <cstddef>
#include <optional>

namespace packrun {

enum class Ending {
  finished,           ///< every job has ended
  interrupted,        ///< SIGINT
  terminated,         ///< SIGTERM
  warned,             ///< SIGUSR1
  deadline,           ///< the seconds that it was allowed were up
  too_many_failures,  ///< Workload::max_failures jobs have failed
  rank_lost,          ///< it was killed, or has fallen silent
};

struct RunEnd {
  Ending ending = Ending::finished;
  /// Whether a job ended, or got a checkpoint further on than any that it had.
  bool made_progress = false;
};

/// The end of a run that is cut short: no job starts, and the running ones get a while to save
/// their state.
class Drain {
 public:
  static constexpr double kMostSeconds = 30;

  /// Returns true the first time. After that only a cause that is meant to end the run takes over,
  /// so that one which is cancelled or given up while it drains is not requeued.
  bool begin(Ending cause, double now) {
    const bool is_first = !cause_;
    if (is_first ||
        (cause != Ending::warned && cause != Ending::deadline && cause != Ending::rank_lost)) {
      cause_ = cause;
    }
    limit_ = is_first ? now + kMostSeconds : limit_;
    return is_first;
  }

  const std::optional<Ending>& cause() const { return cause_; }

  bool is_over(double now, size_t stopping_jobs) const {
    return cause_ && (stopping_jobs == 0 || now >= limit_);
  }

 private:
  std::optional<Ending> cause_;
  double limit_ = 0;
};

}  // namespace packrun
