// A job, and what comes of it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "runner/job/settings.h"

namespace packrun {

struct Job {
  std::string id;
  std::string name;  ///< of its entry in the manifest
  /// Every setting that applies to the job, defaults included.
  Settings settings;
  /// Inspection::statistics of its parent, when it is sent to a worker. They stand in for those in
  /// the parent's weights, which may not exist yet, or may not record their samples.
  std::string parent_statistics;
};

enum class JobState {
  pending,
  running,
  done,
  diverged,  ///< a loss was not finite
  stopped,   ///< by `early_stop`, before its last step
  failed,
  skipped,  ///< a job that it depends on did not finish; every launch considers it anew
};

inline constexpr std::array kJobStates{JobState::pending,  JobState::running, JobState::done,
                                       JobState::diverged, JobState::stopped, JobState::failed,
                                       JobState::skipped};

/// Whether the job has a result, which running it again would only repeat.
inline bool is_finished(JobState state) {
  return state == JobState::done || state == JobState::diverged || state == JobState::stopped;
}

/// Whether the job left the weights and predictions that it was asked for.
inline bool has_succeeded(JobState state) {
  return state == JobState::done || state == JobState::stopped;
}

inline const char* name_of(JobState state) {
  constexpr std::array kNames{"pending", "running", "done",   "diverged",
                              "stopped", "failed",  "skipped"};
  static_assert(kNames.size() == kJobStates.size());
  return kNames.at(static_cast<size_t>(state));
}

/// By SPLIT_METRIC, such as "val_accuracy". A value may be NaN or infinite.
using Metrics = std::map<std::string, double>;

/// A job's metrics at the end of an epoch, or where it validated.
struct HistoryPoint {
  int64_t epoch = 0;  ///< the one in progress or just ended, counted from 1
  int64_t step = 0;   ///< steps done
  Metrics metrics;
};

/// Hashes of the files that a job left in the run directory; empty for one that it did not.
struct Checksums {
  std::string weights;
  std::string predictions;
  std::string state = {};
};

struct JobOutcome {
  JobState state = JobState::failed;  ///< never pending or running
  std::string error;                  ///< why it failed or was skipped
  double seconds = 0;
  int64_t steps_done = 0;
  Metrics metrics;
  bool fused = false;
  bool captured = false;  ///< its steps were replayed from a graph
  std::string failure;    ///< for a failed job: error, crash, timeout, hang or memory
  Checksums checksums;
  bool has_own_optimizer = false;  ///< so the defaults of `optimizer` and `schedule` were not used
  bool compiled = false;
};

}  // namespace packrun
