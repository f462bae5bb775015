#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "runner/protocol/worker_activity.h"

namespace packrun {

/// Tells from a worker's activity when it hangs. A long gap between looks counts for little, so a
/// run that was suspended is not taken to have hung.
class Watchdog {
 public:
  /// For a worker to start, and wherever no job's limit applies.
  static constexpr double kOwnCodeSeconds = 600;

  struct Hang {
    uint64_t job = WorkerActivity::kNoJob;  ///< the likeliest cause
    std::string description;
  };

  /// A job's longest standstill, in seconds.
  using LimitOf = std::function<double(uint64_t job)>;

  /// `is_shared` says that the worker has several jobs.
  std::optional<Hang> look(const WorkerActivity& activity, bool is_shared, const LimitOf& limit_of);

 private:
  struct Observation {
    uint64_t job = WorkerActivity::kNoJob;
    uint64_t changes = 0;
    double still_seconds = 0;

    /// Returns whether it has changed.
    bool update(const WorkerActivity::ThreadActivity& thread, double seconds);
    bool is_of_job() const { return job != WorkerActivity::kNoJob; }
  };

  Observation driver_;
  Observation loader_;
  Observation preparer_;
  Observation lane_;
  std::chrono::steady_clock::time_point last_look_ = std::chrono::steady_clock::now();
};

}  // namespace packrun
