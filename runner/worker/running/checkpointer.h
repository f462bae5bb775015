#pragma once

#include <future>
#include <optional>
#include <string>

#include "runner/worker/device/helper_thread.h"
#include "runner/worker/plan/stopwatch.h"
#include "runner/worker/running/running_job.h"

namespace packrun::worker {

/// Takes a running job's checkpoints without making the driving thread wait. The job stands still
/// only while its state is copied, and a helper then writes the file.
///
/// Only a capture check shows that a job's steps depend on nothing but what a checkpoint holds.
/// Without one, a checkpoint also gets a ReplayCheck of the steps that follow it, and a
/// resumed job must repeat them.
class Checkpointer {
 public:
  /// What the jobs of a worker have in common.
  struct Shared {
    Device* device = nullptr;
    HelperThreads* saver = nullptr;
    bool has_capture_checks = false;
    bool is_taken = false;  ///< they take turns, which bounds the memory of the copies
  };

  struct Order {
    std::filesystem::path file;
    std::string job_id;
    std::string inputs;
    double interval_seconds = 0;
    bool is_deterministic = true;
    std::string obstacle;  ///< why the job can have no checkpoint, if it cannot
  };

  enum class Event {
    none,
    saved,
    failed,        ///< problem() says why; an earlier checkpoint still holds
    not_repeated,  ///< the job failed its replay check, so its state is wrong
  };

  /// The three references must outlive it.
  Checkpointer(Order order, RunningJob& job, Lane& lane, Shared& shared);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  /// Waits if is_busy().
  ~Checkpointer();

  /// Of an idle job that has run for `seconds`.
  Snapshot snapshot(double seconds) const;
  /// Takes what load_checkpoint() returned, before the job's first step. If the job now runs on
  /// another device, or in another way, it returns how. A state that is not its own is a parent's.
  std::string resume(Snapshot saved, bool is_own);

  /// To be called after each advance() or drain() of the job, once its scores are collected.
  Event update(bool is_wanted_now, double seconds);

  /// The job must not advance.
  bool holds_job() const;
  /// The job must advance, even if it is stopping.
  bool needs_steps() const { return stage_ == Stage::recording && !holds_job(); }
  /// A helper is at work for it.
  bool is_busy() const { return helper_.valid() && !is_done(helper_); }
  /// A new checkpoint would be no better than the last, or than none for a job that has not begun.
  bool is_current() const;

  /// How far on the last checkpoint is, if there is one.
  std::optional<double> saved_fraction() const { return saved_fraction_; }
  int64_t saved_steps() const {
    return job_->plan().steps_in(saved_position_.done[static_cast<size_t>(Phase::training)]);
  }
  double saved_seconds() const { return saved_seconds_; }
  const std::string& problem() const { return problem_; }

 private:
  enum class Stage { idle, verifying, settling, copying, arriving, recording, writing };

  Event update_idle(bool is_wanted_now);
  Event verify();
  bool passes_replay_check() const;
  void copy(double seconds);
  void record_replay_check();
  void write();
  Event finish(Event event);
  ReplayCheck replay_check() const;

  Order order_;
  RunningJob* job_;
  Lane* lane_;
  Shared* shared_;
  Stage stage_ = Stage::idle;
  Stopwatch since_last_;
  Timeline::Position saved_position_;
  std::optional<double> saved_fraction_;
  double saved_seconds_ = 0;
  std::string problem_;

  /// Only this thread may free it: pinned memory is freed with an event on the lane's stream,
  /// which another thread could record into the middle of a capture.
  Snapshot pending_;
  Lane::Mark copied_ = 0;
  std::future<void> helper_;

  ReplayCheck expected_;     ///< `batches` is where the next check is due; 0 until that is known
  ReplayCheck at_snapshot_;  ///< the loss of a check is what has been added since this
  std::string generator_at_snapshot_;
  bool has_moved_ = false;  ///< it was resumed on another model of device, or with other kernels
  int64_t batches_seen_ = 0;
  Stopwatch since_snapshot_;
};

}  // namespace packrun::worker
