#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/run_directory.h"
#include "runner/job/setting_views.h"
#include "runner/protocol/channel.h"
#include "runner/worker/loader.h"
#include "runner/worker/running/checkpointer.h"

namespace packrun::worker {

/// One job in a worker, from its order to its last message. Only the driving thread calls it.
class ActiveJob {
 public:
  /// In this order, though a job may skip some.
  enum class Stage {
    loading,    ///< the loader brings its data and model to the device
    preparing,  ///< a helper makes its Steps on its lane, under the job's own `hang_timeout`
    prepared,   ///< it waits for the driver to start() it
    resuming,   ///< a helper reads its checkpoint, or its parent's state
    running,
    saving,  ///< a helper writes its weights and predictions, or its state before those
    ending,  ///< it has its last message, and waits for release()
    ended,
  };

  /// What the jobs of a worker have in common.
  struct Context {
    Channel* channel = nullptr;
    RunDirectory directory;
    std::unique_ptr<Device> device;
    IdleLanes idle_lanes{*device};
    Stacks stacks = {};
    HelperThreads preparer{1};
    HelperThreads saver{1};
    Checkpointer::Shared checkpoints{device.get(), &saver};
  };

  ActiveJob(StartJob order, Loading loading, Context& context);

  /// Does what it can without waiting. A job that stays `prepared` is blocked.
  Activity advance(TurnBudget budget);
  /// It ends at its next chance, and saves its state first if the order says so.
  void stop(const StopJob& order) { stopping_ = order; }

  // For a job that is `prepared`.
  /// Whether the batches that a capture check uses have been read.
  bool has_first_batches();
  /// Goes back to its first stage, after release().
  void reload(Loading loading);
  /// Turns kCompiledKey or kChannelsLastKey off in its order, for the next reload().
  void do_without(const char* key) { order_.job.settings.set(key, {false}); }
  /// Its lane must be entered.
  void start(const ReplayTuning& tuning);

  void send_profile(Profile profile, const std::string& obstacle = "");
  void report_progress();

  void end_with(Message message);
  const Message& last_message() const { return last_message_; }
  /// Waits for its lane, frees all else that it holds, and returns the lane if it has one.
  std::unique_ptr<Lane> release();

  /// Takes Python's turn if its steps need it.
  bool may_use_python() const;
  Stage stage() const { return stage_; }
  const StartJob& order() const { return order_; }
  Steps& steps() const { return *steps_; }
  /// These two are null until it has them.
  Lane* lane() const { return lane_.get(); }
  RunningJob* running() const { return running_.get(); }
  JobOutcome outcome(JobState state) const;
  /// Since when its kernels or its next batch have kept it from moving, if they do.
  std::optional<Clock::time_point> waiting_since() const {
    return running_ ? running_->waiting_since() : starved_at_;
  }

 private:
  /// What is left for the driving thread when a helper has done its part.
  using Continuation = std::function<void()>;

  Continuation prepare();
  Continuation resume(const Snapshot& fresh, bool has_checkpoint);
  Continuation save_state(const Snapshot& snapshot);
  Continuation save(const sdk::Tensors& weights, const sdk::Tensors& parameters);
  Activity run(TurnBudget budget);
  void update_checkpoints();
  void succeed(const Checksums& checksums);
  void announce(const JobResumed& resumed) const;

  double seconds() const { return earlier_seconds_ + since_accepted_.seconds(); }
  bool is_out_of_time() const { return seconds() > time_limit_; }

  Context* context_;
  StartJob order_;
  Stage stage_ = Stage::loading;
  Stopwatch since_accepted_;
  double earlier_seconds_ = 0;                 ///< before it was resumed
  double time_limit_ = RunLimits::kUnlimited;  ///< on seconds()
  std::optional<Clock::time_point> starved_at_;
  std::optional<StopJob> stopping_;
  bool has_settled_ = false;
  bool has_saved_to_stop_ = false;
  bool has_missed_checkpoint_ = false;
  Message last_message_;

  Loading loading_;
  std::unique_ptr<Lane> lane_;
  std::unique_ptr<LoadedJob> job_;
  std::unique_ptr<Steps> steps_;
  std::unique_ptr<RunningJob> running_;
  std::unique_ptr<Checkpointer> checkpointer_;
  std::future<Continuation> helper_;  ///< the job stands still until it is done
};

}  // namespace packrun::worker
