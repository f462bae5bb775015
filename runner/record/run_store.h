// The one writer of a run directory, or of a share of it.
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
#include "runner/record/run_recorder.h"
#include "runner/record/share.h"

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

/// Appends to the journal, and rebuilds results.h5 from what the journal holds. Jobs are named by
/// id. Nothing is safe from a crash until sync() has returned.
class RunStore final : public RunRecorder {
 public:
  /// Creates or reopens the directory, and locks it. Throws SetupError if it cannot be used.
  /// `on_wait` hears why, if the lock takes seconds, and of results that are set aside. `scanner`
  /// is the one that has followed validation, if there was any.
  explicit RunStore(RunDirectory directory,
                    const std::function<void(const std::string&)>& on_wait = {},
                    std::shared_ptr<record::InputScanner> scanner = nullptr,
                    std::optional<Share> share = std::nullopt);
  ~RunStore() override;

  const std::optional<Share>& share() const;

  /// For a share, before begin(), which is then given only the jobs whose indices this returns.
  /// Unless the run is split already, it records all the jobs, and `split` gives each its share.
  /// Throws SetupError if shares with other jobs or inputs are running.
  std::vector<size_t> take_share(const Launch& launch, const std::vector<Job>& jobs,
                                 const std::function<std::vector<int>()>& split);

  /// Records the launch and its jobs, freezes the manifest, syncs, and removes the checkpoints
  /// that no job will use.
  Backlog begin(const Launch& launch, const std::vector<Job>& jobs);

  /// The placeholder has its place again, if an earlier launch resolved it.
  void reopen(const std::string& placeholder);

  /// As record::Drawn.
  void sample_drawn(const std::string& placeholder, const std::string& basis,
                    const Value::List& values);

  /// Whether a job that has a result must run again, for weights or predictions.
  bool lacks_something(const Job& job) const;

  /// The ids of those whose result begin() would supersede.
  std::set<std::string> jobs_with_new_inputs(const std::vector<Job>& jobs);

  std::optional<JobOutcome> add(const Job& job) override;
  std::optional<JobOutcome> resolve(const std::string& placeholder, const Job& job,
                                    const std::string& reason) override;
  std::optional<JobOutcome> standing_outcome(const std::string& id) override;
  void job_started(const std::string& id, const Placement& placement) override;
  void job_reached(const std::string& id, const HistoryPoint& point) override;
  void job_saved(const std::string& id, const SavedProgress& progress) override;
  void job_returned(const std::string& id, const std::string& error) override;
  void job_ended(const std::string& id, const JobOutcome& outcome, int max_co_runners) override;
  void decided(const Decision& decision) override;
  int retries_used(const std::string& id) const override;
  std::string inputs_of(const std::string& id) const override;
  std::string changed_input(const std::string& id, uint64_t round) override;

  /// Also holds what is not yet synced.
  const record::Record& record() const;

  // These throw, and write nothing, once another run has taken the directory over.

  /// For `packrun status`.
  void publish(const record::LiveProgress& progress);
  void sync() override;
  /// Syncs, then replaces results.h5. A share leaves that to another that has just done it.
  void write_results() override;
  /// The last of these, after which record() is that of the whole run and results.h5 is current.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace packrun
