#pragma once

#include <optional>

#include "runner/worker/running/early_stopper.h"
#include "runner/worker/running/metric_collector.h"
#include "runner/worker/running/overlapped_validation.h"
#include "runner/worker/running/replay_tuning.h"
#include "runner/worker/running/step_timer.h"

namespace packrun::worker {

/// Keeps a job's lane supplied with work, without ever waiting for it.
class RunningJob {
 public:
  /// The three references must outlive it. It starts from the beginning of the job.
  RunningJob(LoadedJob& job, AutogradSteps& stepper, Lane& lane, ReplayTuning pace,
             EarlyStopper umpire);

  struct TurnBudget {
    bool may_be_slow = false;    ///< once
    double absence_seconds = 0;  ///< for which another job is about to be slow
    bool has_room = false;       ///< on the device, for validation beside training
  };

  /// Queues what the lane has room for.
  Activity advance(TurnBudget leeway);
  /// Takes no more steps, but sees a validation on the second lane through.
  void drain();

  /// About how long a blocked job will be slow for.
  double slow_seconds() const;

  /// Whether all that was queued is done and collected.
  bool is_idle() const { return track_.is_empty() && !scorebook_.is_waiting() && !is_unjudged_; }
  /// Whether nothing is left to queue or to wait for.
  bool is_over() const { return (timeline_.finished() || scorebook_.diverged()) && is_idle(); }
  /// How a job that is over has ended.
  JobState final_state() const;

  /// Of an idle job, which may then go on. The job's id, device and seconds are left out.
  Snapshot snapshot() const;
  /// Takes what load_checkpoint() returned, before the first advance().
  void resume(Snapshot snapshot);

  /// Since when its kernels or its next batch have kept it from moving, if they do.
  std::optional<Clock::time_point> waiting_since() const;

  Timeline::Position position() const { return timeline_.position(); }
  double fraction_done() const { return timeline_.fraction_done(); }
  /// All but the index.
  JobProgress report_progress();
  MetricCollector& scorebook() { return scorebook_; }
  StepTimer& speedometer() { return speedometer_; }
  EarlyStopper& umpire() { return umpire_; }

 private:
  Activity fill_lane(TurnBudget leeway, int depth);
  EarlyStopper::Call call_on_training();
  /// Returns false if the validation that is due must wait.
  bool place_validation(bool has_room);
  void take_stock();
  void judge_side_validation();
  void queue(const Segment& segment);

  LoadedJob* job_;
  const JobPlan* plan_;
  AutogradSteps* stepper_;
  Lane* lane_;
  ReplayTuning pace_;
  Timeline timeline_;
  MetricCollector scorebook_;
  StepTimer speedometer_;
  EarlyStopper umpire_;
  GraphQueue track_;
  std::optional<OverlappedValidation> side_;
  bool is_unjudged_ = false;  ///< training has gone past a validation that may yet stop it
};

}  // namespace packrun::worker
