#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runner/protocol/worker_activity.h"

namespace packrun {

/// Tells from a worker's whereabouts when it hangs. It counts only the time that it is given, so a
/// run that was suspended is not taken to have hung.
class Watchdog {
 public:
  /// For a worker to start, and wherever no job's limit applies.
  static constexpr double kOwnCodeSeconds = 600;
  /// For which one job may hold up the others of its worker, whatever its own limit.
  static constexpr double kSharedSeconds = 60;
  /// A longer gap between looks means that the watcher stood still, and probably the worker too.
  static constexpr double kLongestGapSeconds = 1;

  struct Hang {
    uint64_t job = WorkerActivity::kNoJob;  ///< the likeliest cause
    std::string description;
  };

  /// `seconds` have passed since the last look. `limit_of` gives a job's longest standstill.
  std::optional<Hang> look(const WorkerActivity& whereabouts, double seconds, bool is_shared,
                           const std::function<double(uint64_t job)>& limit_of);

 private:
  struct Observation {
    uint64_t job = WorkerActivity::kNoJob;
    uint64_t changes = 0;
    double still_seconds = 0;

    /// Returns whether the post has changed.
    bool update(const WorkerActivity::ThreadActivity& post, double seconds);
    bool is_of_job() const { return job != WorkerActivity::kNoJob; }
  };

  Observation driver_;
  Observation loader_;
  Observation lane_;
};

}  // namespace packrun
