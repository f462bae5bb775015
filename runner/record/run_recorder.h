#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runner/job/job.h"

namespace packrun {

struct Placement {
  std::string host;
  int rank = 0;
  std::string device;  ///< "cpu", or such as "cuda:0"
};

/// How far on a checkpoint is.
struct SavedProgress {
  double fraction = 0;
  int64_t steps_done = 0;
  double seconds = 0;
};

struct Decision {
  std::string job;     ///< its id
  std::string device;  ///< such as "node3/cuda:0"
  std::string action;
  double predicted_gain = 0;  ///< NaN if there is none
  double measured_gain = 0;   ///< NaN if there is none
  std::string reason;
  int64_t last_step = 0;  ///< for a `cull`, the step at which the job is to stop
};

/// Takes down what happens in a run, by the jobs' ids. This one forgets it, as a simulation does.
class RunRecorder {
 public:
  virtual ~RunRecorder() = default;

  // These two return the job's outcome from an earlier launch, if it is not to run again.

  /// Lists a job behind those of the launch so far.
  virtual std::optional<JobOutcome> add(const Job& /*job*/) { return {}; }
  /// Puts a job in the place of a listed one. `reason`, if any, names its winner.
  virtual std::optional<JobOutcome> resolve(const std::string& /*placeholder*/, const Job& /*job*/,
                                            const std::string& /*reason*/) {
    return {};
  }

  /// To be asked once a job's parent has ended. A finished job is to run if its parent is, but
  /// keeps this outcome if the parent has repeated its own.
  virtual std::optional<JobOutcome> standing_outcome(const std::string& /*id*/) { return {}; }

  virtual void job_started(const std::string& /*id*/, const Placement& /*placement*/) {}
  virtual void job_reached(const std::string& /*id*/, const HistoryPoint& /*point*/) {}
  /// With no progress, the job has lost its checkpoint.
  virtual void job_saved(const std::string& /*id*/, const SavedProgress& /*progress*/) {}
  /// The job is pending again. That start counts as an attempt, and uses a retry, only with an
  /// error.
  virtual void job_returned(const std::string& /*id*/, const std::string& /*error*/) {}
  virtual void job_ended(const std::string& /*id*/, const JobOutcome& /*outcome*/,
                         int /*max_co_runners*/) {}
  virtual void decided(const Decision& /*decision*/) {}

  virtual int retries_used(const std::string& /*id*/) const { return 0; }
  /// The digest of the job's inputs by which its checkpoints know them.
  virtual std::string inputs_of(const std::string& /*id*/) const { return ""; }
  /// A file of the job that is no longer as it was at the launch; empty if there is none. Files are
  /// looked at once in each round, and in round 0 not at all.
  virtual std::string changed_input(const std::string& /*id*/, uint64_t /*round*/) { return ""; }

  virtual void sync() {}
  virtual void write_results() {}
};

}  // namespace packrun
