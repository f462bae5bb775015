#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/protocol/channel.h"
#include "runner/worker/loader.h"
#include "runner/worker/running/capture_check.h"
#include "runner/worker/running/checkpointer.h"
#include "runner/worker/running/running_job.h"

namespace packrun::worker {

/// The worker's one driving thread: it takes each job from its order to its outcome, and waits on
/// none of them.
class Driver {
 public:
  Driver(Channel& channel, const AssignWorker& assignment, DataCache data);

  void accept(StartJob order);
  void preload(PreloadJob hint);
  void stop(const StopJob& order);
  void hear(const Verdict& verdict);

  /// Gives every job a turn, and returns how long there will be nothing more to do.
  std::chrono::microseconds turn();

 private:
  using TurnBudget = RunningJob::TurnBudget;
  /// What is left for the driving thread when a helper has done its part.
  using Continuation = std::function<void()>;

  /// A job is loading, then loaded, then running. Members are destroyed from the last, so graphs
  /// go before the tensors and the lane that they use.
  struct Slot {
    StartJob order;
    Loading loading;
    Stopwatch since_accepted;
    double earlier_seconds = 0;                                   ///< before it was resumed
    double time_limit = std::numeric_limits<double>::infinity();  ///< on seconds()
    std::unique_ptr<Lane> lane;
    std::unique_ptr<LoadedJob> job;
    std::unique_ptr<Steps> steps;
    std::unique_ptr<RunningJob> running;
    std::unique_ptr<Checkpointer> checkpointer;  ///< whenever there is `running`
    /// A helper is reading or writing the job's files, and the job stands still until it is done.
    std::future<Continuation> pending_io;
    std::optional<StopJob> stopping;
    std::optional<Clock::time_point> awaits_trial_batch_since;
    bool has_saved_to_stop = false;
    bool has_missed_checkpoint = false;
    bool has_failed = false;
    bool ended = false;

    double seconds() const { return earlier_seconds + since_accepted.seconds(); }
    bool is_out_of_time() const { return seconds() > time_limit; }
    bool must_stand_still() const;
  };

  Activity advance_job(Slot& slot, TurnBudget budget);
  Activity step(Slot& slot, TurnBudget budget);
  Activity drive(Slot& slot, TurnBudget budget);
  void prefill_other_streams(const Slot& slow_one);
  bool set_up(Slot& slot);
  bool hold_trial(Slot& slot);
  void send_profile(Slot& slot, Profile profile, const std::string& obstacle = "");
  void start_saving(Slot& slot);
  void succeed(Slot& slot, const Checksums& checksums);
  void fail(Slot& slot, const std::exception& error);
  void end(Slot& slot, const Message& last_word);
  static JobOutcome outcome_of(const Slot& slot, JobState state);
  void note_stall();
  void report_progress();
  void publish_slowest_lane() const;

  // In driver_stopping.cpp.
  Activity withdraw(Slot& slot);
  /// Also resumes the job, if its order says so.
  void start_checkpoints(Slot& slot);
  /// Ends the job if it has stopped, or is out of time.
  void tend_checkpoints(Slot& slot);
  void note(const Slot& slot, const std::string& text);

  Channel* channel_;
  RunDirectory directory_;
  bool has_lanes_;
  bool may_overlap_;
  double progress_seconds_;
  std::unique_ptr<Device> device_;
  Loader loader_;
  HelperThreads saver_{1};
  Checkpointer::Shared checkpoints_{device_.get(), &saver_, has_lanes_};
  std::map<uint64_t, CaptureCheckResult> trials_;  ///< by kind
  std::vector<std::unique_ptr<Lane>> idle_lanes_;
  uint64_t preloaded_index_ = 0;
  Loading preloading_;
  std::list<Slot> slots_;
  Stopwatch since_progress_;
};

}  // namespace packrun::worker
