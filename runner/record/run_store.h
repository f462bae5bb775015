// The one writer of a run directory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/run_directory.h"

namespace packrun {

namespace record {
class InputScanner;
class Record;
struct LiveProgress;
}  // namespace record

/// One use of `packrun run` on a directory.
struct Launch {
  std::string name;
  std::string manifest_text;
  std::map<std::string, std::string> provenance;  ///< versions, hardware, command, Slurm job id
  bool rerun = false;
  bool retry_failed = false;
};

/// What is left to do of a launch's jobs.
struct Backlog {
  std::vector<size_t> jobs;  ///< indices of those to run, ascending
  size_t finished = 0;       ///< finished earlier, and kept
  size_t failed = 0;         ///< failed earlier, and not tried again
  std::vector<std::string> notes;
};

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

/// Appends to the journal, and rebuilds results.h5 from what the journal holds. Jobs are named by
/// id. Nothing is safe from a crash until sync() has returned.
class RunStore {
 public:
  /// Creates or reopens the directory, and locks it. Throws SetupError if it cannot be used.
  /// `on_wait` hears why, if the lock takes seconds, and of results that are set aside. `scanner`
  /// is the one that has followed validation, if there was any.
  explicit RunStore(RunDirectory directory,
                    const std::function<void(const std::string&)>& on_wait = {},
                    std::shared_ptr<record::InputScanner> scanner = nullptr);
  ~RunStore();

  /// Records the launch and its jobs, freezes the manifest, syncs, and removes the checkpoints
  /// that no job will use.
  Backlog begin(const Launch& launch, const std::vector<Job>& jobs);

  /// Puts `job` in the place of a stand-in that begin() was given, and says as begin() would
  /// whether it is to run.
  Backlog settle(const std::string& stand_in, const Job& job);
  /// The stand-in has its place again, if an earlier launch settled it.
  void reopen(const std::string& stand_in);

  /// Whether a job that has a result must run again, for weights or predictions.
  bool lacks_something(const Job& job) const;

  /// The ids of those whose result begin() would supersede.
  std::set<std::string> jobs_with_new_inputs(const std::vector<Job>& jobs);

  /// To be asked once a job's parent has ended. A finished job is in the backlog if its parent is,
  /// and keeps this outcome if the parent has repeated its own.
  std::optional<JobOutcome> standing_outcome(const std::string& id);

  void job_started(const std::string& id, const Placement& placement);
  void job_reached(const std::string& id, const HistoryPoint& point);
  /// With no progress, the job has lost its checkpoint.
  void job_saved(const std::string& id, const SavedProgress& progress);
  /// The job is pending again. That start counts as an attempt, and uses a retry, only if it
  /// failed.
  void job_returned(const std::string& id, const std::string& error = "");
  void job_ended(const std::string& id, const JobOutcome& outcome, int max_co_runners);
  void decided(const Decision& decision);

  int retries_used(const std::string& id) const;
  /// The digest of the job's inputs by which its checkpoints know them.
  const std::string& inputs_of(const std::string& id) const;
  /// A file of the job that is no longer as it was at the launch; empty if there is none. Files are
  /// looked at once in each round, and in round 0 not at all.
  std::string changed_input(const std::string& id, uint64_t round);

  /// Also holds what is not yet synced.
  const record::Record& record() const;

  // These throw, and write nothing, once another run has taken the directory over.

  /// For `packrun status`.
  void publish(const record::LiveProgress& progress);
  void sync();
  /// Syncs, then replaces results.h5.
  void write_results();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace packrun
