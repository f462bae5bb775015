#pragma once

#include <packrun/tensors.h>

#include <deque>
#include <memory>
#include <vector>

#include "runner/job/job.h"
#include "runner/job/metric_goal.h"
#include "runner/worker/device/device.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// What a job has to show: its metrics, its best weights and its predictions. They are copied from
/// the device behind the steps that made them, so that the host never waits.
class MetricCollector {
 public:
  /// The first two must outlive it, and the lane must be entered for every call.
  MetricCollector(Steps& steps, Lane& lane, const MetricGoal& best_by);
  ~MetricCollector();

  /// `logged` is what a LightningModule has to add.
  void queue_reading(const Milestone& milestone, Metrics logged);
  /// The same for a validation that is yet to run on another lane. With `needs_decision`, nothing
  /// later is collected until go_on().
  void begin_reading(const Milestone& milestone, bool needs_decision);
  /// `other` is entered, and holds that validation. The copy that it scored is in use, and
  /// `sums` are as they were at begin_reading().
  void finish_reading(Lane& other, const at::Tensor& sums);
  bool awaits_decision() const { return awaits_decision_; }
  void go_on() { awaits_decision_ = false; }
  void drop_readings() { copies_.clear(); }

  /// Gives the model the best weights, if it keeps any. Nothing may be waiting.
  void restore_best_weights() const;
  void queue_predictions(const sdk::Tensors& outputs);

  /// Takes in the copies that have arrived, and returns the new points of the history.
  std::vector<HistoryPoint> collect();

  bool is_waiting() const { return !copies_.empty(); }
  /// Whether a loss was not finite, or a prediction without one NaN. Nothing after that is
  /// collected.
  bool diverged() const { return diverged_; }
  int64_t steps_done() const { return steps_done_; }
  /// Of the weights that the job ends with: the best, if it keeps those, or else the last.
  Metrics metrics() const;
  const std::vector<HistoryPoint>& history() const { return history_; }

  /// On the device; empty if none are to be saved.
  sdk::Tensors weights_to_save() const;
  const Predictions& predictions() const { return predictions_; }

  /// Nothing may be waiting.
  void add_to(Snapshot& snapshot) const;
  /// The next collect() returns the whole history.
  void resume(Snapshot snapshot);

 private:
  class BestWeights;

  struct Copy {
    Lane::Mark mark = 0;
    std::optional<Milestone> milestone;  ///< with the sums; without it, the tensors are outputs
    sdk::Tensors tensors = {};
    Metrics logged = {};
    at::Tensor tally = {};    ///< of the SplitMetrics, if it ends a pass that has any
    at::Tensor is_best = {};  ///< if it ends a validation, and the best weights are kept
    // Of a validation on another lane:
    bool is_overlapped = false;
    bool needs_decision = false;
    Lane* other_lane = nullptr;  ///< null until it is queued
    Lane::Mark other_mark = 0;
    at::Tensor validation_sums = {};
  };

  bool has_arrived(const Copy& copy) const;
  void close_epoch(const Milestone& milestone);
  void close_validation(const at::Tensor& training_sums, Copy& copy);
  void take_in(const Copy& copy);
  Metrics read(const Copy& copy);

  const LoadedJob* job_;
  Steps* steps_;
  Lane* lane_;
  std::deque<Copy> copies_;
  std::vector<HistoryPoint> history_;
  int64_t collected_points_ = 0;
  Metrics metrics_;
  int64_t steps_done_ = 0;
  bool diverged_ = false;
  bool awaits_decision_ = false;
  std::unique_ptr<BestWeights> best_;
  Predictions predictions_;
};

}  // namespace packrun::worker
