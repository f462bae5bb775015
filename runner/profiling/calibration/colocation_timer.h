#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

#include "runner/node/worker_client.h"

namespace packrun {

/// One measurement failed, and the timer can go on to the next.
class MeasurementError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs endless versions of jobs on the lanes of one GPU, and times them. Every wait has a limit.
/// If the worker dies or hangs, or the process is told to stop, it throws std::runtime_error.
class ColocationTimer {
 public:
  /// A number for each kind, by its position in `kinds`.
  template <typename T>
  using ByKind = std::map<size_t, T>;

  ColocationTimer(std::unique_ptr<WorkerProcess> worker, int gpu, std::vector<Job> kinds,
                  double window_seconds);

  /// Probes the kind. Throws MeasurementError if it fails or does not fit a lane.
  Profile profile(size_t kind);

  /// Starts and stops jobs until just these run, and returns the mean steps a second of each kind's
  /// copies. Throws MeasurementError if one ends or makes no headway.
  ByKind<double> measure(const ByKind<int>& counts);

 private:
  struct Running {
    size_t kind = 0;
    JobProgress latest;
    int steady_reports = 0;  ///< in a row, each with more steps done
    std::optional<JobProgress> window_start;
    bool is_stopping = false;

    double window_seconds() const {
      return window_start ? latest.seconds - window_start->seconds : 0;
    }
  };

  void start(size_t kind, bool probe_only);
  void keep_only(ByKind<int>& counts);
  bool wait_until(double limit_seconds, const std::function<bool()>& is_done);
  bool wait_for_all(double limit_seconds, const std::function<bool(const Running&)>& is_done);
  void on(const Message& message);
  void lose(uint64_t index, const std::string& cause);

  WorkerClient worker_;
  int gpu_;
  std::vector<Job> kinds_;
  double window_seconds_;
  uint64_t next_index_ = 0;
  std::map<uint64_t, Running> running_;
  std::optional<JobProfiled> profiled_;
  std::string failure_;  ///< why a job or a probe ended
};

}  // namespace packrun
