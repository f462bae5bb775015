// All that is known of a run, built by applying the journal's events in order.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/record/events.h"

namespace packrun::record {

/// Ends the name of a job that was made from a winner, and no longer stands for its entry.
inline constexpr std::string_view kSupersededSuffix = " (superseded)";

/// The files that a job leaves in the run directory.
struct Saved {
  std::string weights = "none";  ///< or "last", or "best"
  bool predictions = false;

  static Saved asked_by(const Settings& settings);
};

struct Attempt {
  std::optional<Placement> placement;  ///< none for a job that failed before it could start
  std::vector<HistoryPoint> history;
  double start_time = 0;  ///< in seconds since the Unix epoch; 0 if unknown
};

struct Result {
  Attempt attempt;
  JobOutcome outcome;
  int max_co_runners = 0;
  std::string inputs;
  Saved saved;
  double end_time = 0;  ///< as Attempt::start_time
};

struct JobRecord {
  Job job;
  std::string base;
  size_t requeued_by = 0;  ///< the last launch that was to run it again, counted from 1
  bool is_listed = false;
  bool is_requeued = false;  ///< and has not ended since
  int attempts = 0;
  int retries_used = 0;  ///< since it last ended
  std::optional<Attempt> running;
  /// A finished job that runs again keeps this until the new attempt ends.
  std::optional<Result> result;

  JobState state() const;
  bool is_finished() const { return packrun::is_finished(state()); }

  /// The attempt that has a result, else the running one, else null.
  const Attempt* shown_attempt() const;
};

class Record {
 public:
  /// Applies an encoded event. Throws if it is malformed or names something not yet defined.
  void apply(std::string_view json);
  void apply_event(Event event);

  /// The run has died, so what it left running is pending again.
  void abandon_running();

  /// Null for an unknown id.
  const JobRecord* find(const std::string& id) const;

  /// The latest manifest's jobs in its order, then finished jobs that have left it.
  std::vector<const JobRecord*> shown_jobs() const;

  const std::vector<Launched>& launches() const { return launches_; }
  const std::string& manifest_text() const { return manifest_text_; }
  const std::vector<std::string>& listed() const { return listed_; }
  const std::vector<Decided>& decisions() const { return decisions_; }
  bool has_base(const std::string& base) const { return bases_.contains(base); }

  /// The job that has taken a stand-in's place, or null.
  const JobRecord* settled_as(const std::string& stand_in) const;

  /// Null for an unknown digest.
  const Fingerprints* find_inputs(const std::string& digest) const;

 private:
  JobRecord& job(const std::string& id);
  void unsettle(const std::string& stand_in);

  void on(Launched event);
  void on(BaseDefined event);
  void on(JobDefined event);
  void on(InputsDefined event);
  void on(Listed event);
  void on(const Settled& event);
  void on(const Requeued& event);
  void on(Started event);
  void on(Reached event);
  void on(const Returned& event);
  void on(Ended event);
  void on(Decided event);

  std::vector<Launched> launches_;
  std::string manifest_text_;
  std::map<std::string, std::shared_ptr<const Settings::Entries>> bases_;
  std::map<std::string, Fingerprints> inputs_;
  std::deque<JobRecord> jobs_;
  std::unordered_map<std::string, size_t> job_index_;
  std::vector<std::string> listed_;
  std::map<std::string, std::string> settled_;  ///< by a listed stand-in
  std::vector<Decided> decisions_;
};

}  // namespace packrun::record
