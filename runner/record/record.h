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
  bool state = false;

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
  double end_time = 0;          ///< as Attempt::start_time
  std::string parents_weights;  ///< their checksum, if it started from them

  /// Names its files while it is not the job's present result.
  std::string stored_name(const std::string& job_id) const;
};

/// A finished result of other inputs than the job has now, or one that a later attempt replaced.
struct Superseded {
  Job job;  ///< as it was then
  Result result;
  int attempts = 0;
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
  std::string running_in;  ///< the share, such as "0/3", if the run is split
  /// A finished job that runs again keeps this until a new attempt has finished too.
  std::optional<Result> result;
  std::vector<Superseded> superseded;  ///< the oldest first
  bool has_superseded = false;         ///< at any time
  std::string inputs;                  ///< as JobDefined has these three
  std::string sampled_inputs;
  bool trained_on_test = false;
  size_t first_decision = 0;  ///< those before it were made on other inputs
  SavedProgress checkpoint;
  std::optional<Attempt> paused;  ///< what has led to the checkpoint
  bool is_pause_counted = false;  ///< among `attempts`, since it failed

  JobState state() const;
  bool is_finished() const { return packrun::is_finished(state()); }

  /// The attempt that has a result, else the running one, else the paused one, else null.
  const Attempt* shown_attempt() const;
  /// That attempt's, with what came before its checkpoint.
  const std::vector<HistoryPoint>& shown_history() const;
  /// An attempt that is paused and resumed is one.
  int shown_attempts() const;
};

class Record {
 public:
  struct KnownInputs {
    InputsDefined inputs;
    double time = 0;  ///< of the launch that first had them
  };

  /// Applies an encoded event. Throws if it is malformed or names something not yet defined.
  void apply(std::string_view json);
  void apply_event(Event event);

  /// The run has died, so what it left running is pending again.
  void abandon_running();

  /// Null for an unknown id.
  const JobRecord* find(const std::string& id) const;

  /// The latest launch's jobs, in its manifest's order.
  std::vector<const JobRecord*> current_jobs() const;
  /// Those, then finished jobs that have left the manifest.
  std::vector<const JobRecord*> shown_jobs() const;
  const std::deque<JobRecord>& all_jobs() const { return jobs_; }

  const std::vector<Launched>& launches() const { return launches_; }
  /// There must be one.
  const Launched& launch_at(double time) const;
  /// The first of those that may be going on: the latest, or that of any share of an open split.
  size_t first_present_launch() const { return first_present_launch_; }
  /// When the earliest of those began; 0 if there is none.
  double present_launch_time() const;
  /// For each launch, the time from its start to the last thing that a job did in it.
  const std::vector<double>& launch_seconds() const { return launch_seconds_; }
  const std::string& manifest_text() const { return manifest_text_; }
  const std::vector<std::string>& listed() const { return listed_; }
  const std::vector<Decided>& decisions() const { return decisions_; }
  bool has_base(const std::string& base) const { return bases_.contains(base); }

  /// The latest, unless the run has been launched whole since.
  const std::optional<Split>& split() const { return split_; }
  /// Whether the record goes on in the journals of that split's shares.
  bool is_split_open() const { return is_split_open_; }
  int split_count() const { return split_count_; }

  /// The job that has taken a placeholder's place, or null.
  const JobRecord* resolved_as(const std::string& placeholder) const;

  /// The values of the sample that has that basis, or null.
  const Value::List* find_draw(const std::string& basis) const;
  /// The basis of the sample that a placeholder last stood for; empty if there is none.
  std::string basis_of(const std::string& placeholder) const;

  /// Null for an unknown digest.
  const KnownInputs* find_inputs(const std::string& digest) const;
  const std::map<std::string, KnownInputs>& all_inputs() const { return inputs_; }

 private:
  JobRecord& job(const std::string& id);
  void reopen(const std::string& placeholder);
  void change_inputs(JobRecord& record, const JobDefined& event) const;
  void note_time(double time);

  void on(Launched event);
  void on(BaseDefined event);
  void on(JobDefined event);
  void on(InputsDefined event);
  void on(Listed event);
  void on(const Appended& event);
  void on(Drawn event);
  void on(const Resolved& event);
  void on(const Requeued& event);
  void on(Started event);
  void on(Reached event);
  void on(const Checkpointed& event);
  void on(const Returned& event);
  void on(Ended event);
  void on(Decided event);
  void on(Split event);
  void on(const Joined& event);

  std::vector<Launched> launches_;
  std::vector<double> launch_seconds_;
  size_t first_present_launch_ = 0;
  std::string share_;  ///< of the latest launch
  std::optional<Split> split_;
  bool is_split_open_ = false;
  int split_count_ = 0;
  std::string manifest_text_;
  std::map<std::string, std::shared_ptr<const Settings::Entries>> bases_;
  std::map<std::string, KnownInputs> inputs_;
  std::deque<JobRecord> jobs_;
  std::unordered_map<std::string, size_t> job_index_;
  std::vector<std::string> listed_;
  std::map<std::string, std::string> resolved_;              ///< by a listed placeholder
  std::unordered_map<std::string, Value::List> draws_;       ///< by basis
  std::unordered_map<std::string, std::string> last_bases_;  ///< by placeholder
  std::vector<Decided> decisions_;
};

}  // namespace packrun::record
