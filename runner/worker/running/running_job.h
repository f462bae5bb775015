#pragma once

#include <optional>

#include "runner/worker/plan/plateau.h"
#include "runner/worker/running/early_stopper.h"
#include "runner/worker/running/metric_collector.h"
#include "runner/worker/running/overlapped_validation.h"
#include "runner/worker/running/replay_tuning.h"
#include "runner/worker/running/step_timer.h"

namespace packrun::worker {

/// What a job may do in one turn of the driving thread.
struct TurnBudget {
  bool may_be_slow = false;    ///< once
  double absence_seconds = 0;  ///< for which another job is about to be slow
  bool has_room = false;       ///< on the device, for validation beside training
};

/// Keeps a job's lane supplied with work, without ever waiting for it.
class RunningJob {
 public:
  /// The references must outlive it. It starts from the beginning of the job.
  RunningJob(Steps& steps, Lane& lane, Stacks& stacks, const ReplayTuning& tuning,
             EarlyStopper stopper);

  /// Queues what the lane has room for.
  Activity advance(TurnBudget budget);
  /// Takes no more steps, but sees a validation on the second lane through.
  void drain();

  /// About how long a blocked job will be slow for.
  double slow_seconds() const;

  /// Whether it can queue no more until the other jobs of its stack have had a turn.
  bool is_held() { return queue_.is_held(); }
  /// Whether all that was queued is done and collected.
  bool is_idle() const { return queue_.is_empty() && !collector_.is_waiting() && !is_undecided_; }
  /// Whether nothing is left to queue or to wait for.
  bool is_over() const { return (timeline_.finished() || collector_.diverged()) && is_idle(); }
  /// How a job that is over has ended.
  JobState final_state() const;

  /// Whether it stands at the end of its training until its state has been saved.
  bool awaits_saving() const { return awaits_saving_ && is_idle() && !collector_.diverged(); }
  void note_saved() { awaits_saving_ = must_save_ = false; }

  /// Of an idle job, which may then go on. The job's id, device and seconds are left out.
  Snapshot snapshot() const;
  /// For Snapshot::python. Where uses_python(), this and resume() need Python's turn.
  at::Tensor save_python() const;
  bool uses_python() const { return steps_->python() != nullptr; }
  /// Takes what load_checkpoint() returned, before the first advance().
  void resume(Snapshot snapshot);

  /// Since when its kernels or its next batch have kept it from moving, if they do.
  std::optional<Clock::time_point> waiting_since() const;

  StepTraits traits() const { return steps_->traits(); }
  bool uses_graphs() const { return tuning_.uses_graphs; }
  Timeline::Position position() const { return timeline_.position(); }
  const JobPlan& plan() const { return *plan_; }
  double fraction_done() const { return timeline_.fraction_done(); }
  /// All but the index.
  JobProgress report_progress();
  MetricCollector& collector() { return collector_; }
  StepTimer& timer() { return timer_; }
  EarlyStopper& stopper() { return stopper_; }

 private:
  Activity fill_lane(TurnBudget budget, int depth);
  EarlyStopper::Decision decide_on_training();
  void follow_plateau();
  /// Whether Python acts at its milestones.
  bool has_hooks() const;
  void pass(const Milestone& milestone);
  void end_pythons_training();
  /// Returns false if the validation that is due must wait.
  bool place_validation(bool has_room);
  /// Also stops the job, and takes it back, if an overlapped validation says so.
  void collect_finished();
  void queue(const Segment& segment);

  const JobPlan* plan_;
  Steps* steps_;
  Lane* lane_;
  ReplayTuning tuning_;
  Timeline timeline_;
  MetricCollector collector_;
  StepTimer timer_;
  EarlyStopper stopper_;
  std::optional<Plateau> plateau_;
  GraphQueue queue_;
  std::optional<OverlappedValidation> overlapped_;
  bool is_undecided_ = false;  ///< training has gone past a validation that may yet stop it
  bool must_save_;             ///< its state, when training ends
  bool awaits_saving_ = false;
};

}  // namespace packrun::worker
