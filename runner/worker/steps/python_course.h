#pragma once

#include <array>
#include <optional>
#include <string>

#include "runner/job/job.h"
#include "runner/worker/plan/timeline.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {

/// What an eager step did in Python that a graph would freeze.
struct StepChange {
  std::string text;                    ///< empty if it did nothing
  bool only_replaces_tensors = false;  ///< by new ones of the same shapes
};

/// Tells a job's Python where the job is, which replays do not. Every call needs Python's turn and
/// the job's lane.
class PythonCourse {
 public:
  /// Both must outlive it.
  PythonCourse(const JobPlan& plan, const PluginModel& model);

  /// Whether it must hear of each stretch of batches and each milestone.
  bool acts_between_steps() const { return acts_between_steps_; }
  /// Whether a batch only adds to the gradient, which makes its step another than the rest.
  bool defers_update(Phase phase, int64_t batch) const;
  /// Whether any does.
  bool has_unlike_steps(Phase phase) const;

  /// Once, before anything else. Without this call, no step will be replayed.
  void begin(bool replays);
  /// Before the batches from `first` to `end`. Returns whether their step may have changed.
  bool open(Phase phase, int64_t first, int64_t end);
  /// Says which batch the next Steps::run() starts with.
  void expect(int64_t batch, bool is_capture);
  bool has_captured() const { return has_captured_; }
  /// Before each of that call's batches.
  void announce(Phase phase, int offset);
  /// After each. It may write to tensors that the step has replaced.
  void end_batch() const;

  /// The backward pass and the optimizer's step.
  void update(const BackwardSeed& seed) const;
  void use_averaged_weights(bool is_wanted);
  void set_plateau_factor(double factor) const;

  /// When the lane has done all before the milestone. Returns what a LightningModule has logged.
  Metrics report(const Milestone& milestone, const Metrics& measured) const;
  void end_training() const;

  /// Around an eager step. It is slow with `finds_line`.
  void watch(bool finds_line) const;
  StepChange changes() const;

  /// Whether any of its steps so far ran compiled code.
  bool was_compiled() const;

  /// All on the device that its steps may change.
  std::vector<at::Tensor> tensors() const;
  /// The bytes of its state at that position, but for the model's tensors.
  at::Tensor save(const Timeline::Position& position) const;
  void restore(const at::Tensor& state);

 private:
  const JobPlan* plan_;
  const PluginModel* model_;
  const PythonJob* job_;
  bool acts_between_steps_;
  bool has_begun_ = false;
  bool replays_ = false;
  std::array<bool, kPhases.size()> was_opened_{};
  int64_t batch_ = 0;
  bool is_capture_ = false;
  bool has_captured_ = false;
  std::optional<bool> is_averaged_;
};

}  // namespace packrun::worker
