// A job's settings, turned into numbers of steps and batches for its data.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/settings.h"
#include "runner/worker/kernels/update_rule.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

enum class Precision { fp32, tf32, bf16 };
enum class SavedWeights { none, last, best };

/// The settings that decide which kernels LibTorch picks.
struct Arithmetic {
  Precision precision = Precision::fp32;
  bool deterministic = true;
  int threads = 1;
};

/// What a job does with a split. A job trains on at most one, and may also score the same one.
enum class Phase { training, validation, scoring };

inline constexpr std::array kPhases{Phase::training, Phase::validation, Phase::scoring};

/// About how much of a training step a batch in evaluation mode costs, where it was not timed.
inline constexpr double kForwardShare = 1.0 / 3;

/// Of the names that `metrics` may hold. The others are of classes.
inline bool is_of_quantities(std::string_view metric) {
  return metric == "rmse" || metric == "mae" || metric == "r2";
}

struct PhasePlan {
  Split split = Split::train;
  kernels::SampleOrder order;
  int64_t batches = 0;  ///< over the whole job

  /// That of the last batch of a pass, if the job gets that far.
  int64_t last_batch_size() const {
    return order.rows_in(std::min(batches, order.batches_per_pass()) - 1);
  }
};

/// An item of `optimizer.groups`.
struct ParameterGroup {
  std::vector<std::string> patterns;
  kernels::Rates rates;
};

struct JobPlan {
  /// Throws SettingError if the data lacks what the job needs.
  JobPlan(const Settings& settings, const DataDescription& data);

  const std::optional<PhasePlan>& operator[](Phase phase) const {
    return phases[static_cast<size_t>(phase)];
  }
  bool has(Phase phase) const { return (*this)[phase].has_value(); }
  const PhasePlan& at(Phase phase) const { return (*this)[phase].value(); }

  /// The phase whose batches are the job's steps.
  Phase main_phase() const { return has(Phase::training) ? Phase::training : Phase::scoring; }
  int64_t batches(Phase phase) const { return has(phase) ? at(phase).batches : 0; }
  /// The optimizer's whole steps in so many batches of training.
  int64_t steps_in(int64_t count) const { return update.accumulation.steps_in(count); }
  int64_t scoring_batches() const { return batches(Phase::validation) + batches(Phase::scoring); }
  bool predicts(Phase phase) const { return phase == Phase::scoring && saves_predictions; }

  /// Enlarges the batches in which a chain of dense layers is scored. At training's size they
  /// could take most of its time.
  void widen_scoring(int64_t widest_layer);

  /// For `class_weights: balanced`, from the labels of each class in training.
  void balance_classes(const std::vector<int64_t>& counts);

  /// StepTraits::method of steps under autograd.
  std::string_view method() const;

  /// Each size of batch that the model will see, ascending.
  std::vector<int64_t> batch_sizes() const;

  std::array<std::optional<PhasePlan>, kPhases.size()> phases;
  uint64_t seed = 0;
  Arithmetic arithmetic;
  std::string loss;  ///< as written; empty leaves the choice to the model and the data
  std::vector<std::string> metrics;
  double label_smoothing = 0;
  std::vector<double> class_weights;  ///< if they are to be balanced, ones until they are
  bool balances_classes = false;
  /// Outputs have their classes on the axis after the batch's, where the last would fit too.
  bool has_classes_first = false;
  kernels::UpdateRule update;
  std::vector<ParameterGroup> groups;
  int64_t plateau_patience = 0;  ///< for a schedule of that shape, whose `gamma` is the factor
  int64_t validate_every_steps = 0;
  int crop_padding = 0;
  bool flip = false;
  float mixup_alpha = 0;
  SavedWeights saved_weights = SavedWeights::none;
  bool saves_only_trained = false;
  bool saves_state = false;        ///< as training ends, for a job that is to go on from there
  bool saves_predictions = false;  ///< of the scoring phase
  bool may_fuse = false;
  bool compiles = false;
  bool is_channels_last = false;
  double scoring_share = 1;  ///< of the scoring batches that were planned, after widen_scoring()
};

/// What the code that drives a job must know of its kind of step.
struct StepTraits {
  /// Checkpoints record it. It is empty for LibTorch's operators under autograd.
  std::string_view method;
  /// The most training steps that one launch takes, if a kernel takes whole steps; or else 0.
  int steps_per_launch = 0;

  /// Whether a batch is many launches, which need a warm-up and then a graph to be queued quickly.
  bool needs_graph(Phase phase) const { return phase != Phase::training || steps_per_launch == 0; }
};

inline constexpr std::string_view kFusedMethod = "fused";
inline constexpr std::string_view kLayersMethod = "with fused layers";
inline constexpr std::string_view kFeaturesMethod = "with kept features";
inline constexpr std::string_view kSharedPassMethod = "with shared passes";

}  // namespace packrun::worker
