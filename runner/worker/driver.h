#pragma once

#include <chrono>
#include <list>

#include "runner/worker/active_job.h"

namespace packrun::worker {

/// The worker's one driving thread: it takes each job from its order to its outcome, and waits on
/// none of them. A subclass decides how jobs use the device.
class Driver {
 public:
  Driver(Channel& channel, const AssignWorker& assignment, DataCache data);
  virtual ~Driver() = default;

  void handle(StartJob order);
  void handle(PreloadJob hint);
  void handle(const StopJob& order);
  void handle(const Verdict& verdict);

  /// Gives every job a turn, and returns how long there will be nothing more to do.
  std::chrono::microseconds turn();

 protected:
  /// Calls advance_job() for each job. Returns whether any did something.
  virtual bool advance_jobs() = 0;
  /// Starts a job that is `prepared`, or ends it if it is only a probe. False if that must wait.
  virtual bool start(ActiveJob& job) = 0;
  /// Calls the job's release(), and disposes of its lane and memory.
  virtual void release(ActiveJob& job, bool has_failed) = 0;

  /// An exception ends the job and no other.
  Activity advance_job(ActiveJob& job, TurnBudget budget);

  std::list<ActiveJob>& jobs() { return jobs_; }
  Device& device() const { return *context_.device; }
  Loader& loader() { return loader_; }
  void keep_lane(std::unique_ptr<Lane> lane) { context_.idle_lanes.keep(std::move(lane)); }

 private:
  void fail(ActiveJob& job, const std::exception& error);
  void end(ActiveJob& job, bool has_failed);
  void publish_slowest_lane() const;

  ActiveJob::Context context_;
  Loader loader_;
  uint64_t preloaded_index_ = 0;
  Loading preloading_;
  std::list<ActiveJob> jobs_;
  double progress_seconds_;
  Stopwatch since_progress_;
};

}  // namespace packrun::worker
