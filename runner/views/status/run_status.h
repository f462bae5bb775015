// Where a run stands: what `packrun status` says, and a run's final summary.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/metric_goal.h"
#include "runner/record/live_progress.h"
#include "runner/record/run_reader.h"

namespace packrun::views {

struct NamedJob {
  std::string id;
  std::string name;
  std::string label;  ///< with the settings that tell it from its entry's other jobs
};

struct RankedJob {
  NamedJob job;
  double value = 0;
};

/// The jobs that failed of one cause.
struct Failure {
  size_t jobs = 0;
  NamedJob latest;
  std::string error;  ///< that of the latest
  double time = 0;
};

struct Standing {
  std::optional<MetricGoal> goal;   ///< none until a job has a metric to rank by
  std::vector<RankedJob> best;      ///< a few
  std::vector<Failure> failures;    ///< the most recent first
  std::vector<std::string> unlike;  ///< the settings that make the ranking unfair
  std::string remark;               ///< on scores of training data
};

struct Lane {
  NamedJob job;
  double start_time = 0;
  std::optional<record::LiveJob> progress;
};

struct DeviceStatus {
  std::string name;         ///< such as "node3/cuda:0"
  std::vector<Lane> lanes;  ///< the oldest first
};

enum class RunState {
  running,      ///< alive
  finished,     ///< every job has ended
  interrupted,  ///< it ended in good order, with jobs left
  dead,         ///< it was killed, or its host was lost
  queued,       ///< not alive, but Slurm is going to start it
};

const char* name_of(RunState state);

struct RunStatus {
  RunState state = RunState::interrupted;
  double time = 0;  ///< when this was true. All times are in seconds since the Unix epoch
  std::optional<record::Launched> launch;  ///< the latest
  std::optional<record::LockHolder> holder;
  size_t jobs = 0;      ///< those of the latest launch, as all that follows
  size_t old_jobs = 0;  ///< finished, and no longer in the manifest
  size_t superseded = 0;
  size_t paused = 0;           ///< the pending jobs that have a checkpoint
  double paused_fraction = 0;  ///< how far on those are, on average
  size_t launches = 0;         ///< in which some job ran
  double seconds = 0;          ///< of those together
  std::map<JobState, size_t> counts;
  std::optional<double> seconds_left;
  std::vector<DeviceStatus> devices;  ///< those that a live run has used
  Standing standing;
  size_t shares = 0;  ///< how many the run is split into; 0 if it is not
  size_t live_shares = 0;
  std::string queue;   ///< what Slurm says of a run that is `queued`, or of shares that are
  std::string advice;  ///< printable lines on how to go on, if it is `interrupted` or `dead`

  /// From the launch's provenance; empty if it has no such key.
  std::string fact(const std::string& key) const;
};

/// Without a holder, it is that of a run that has ended in good order.
RunStatus status_of(const record::Record& record, const std::optional<record::LockHolder>& holder,
                    const record::LiveProgress& progress = {});

RunStatus status_of(const record::RunReader& run);

}  // namespace packrun::views
