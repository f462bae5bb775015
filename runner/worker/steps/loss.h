#pragma once

#include <packrun/tensors.h>

#include "runner/worker/kernels/kernels.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

class MetricSums;

enum class LossKind { none, cross_entropy, mse, mae, bce, model };

/// Throws SettingError if the job's `loss` does not suit the data.
LossKind choose_loss(const JobPlan& plan, const DataDescription& data, const PluginModel& model);
const char* name_of(LossKind loss);

/// Whether it is a built-in loss of a target that `normalize_y` scaled.
bool is_scaled(LossKind loss, const DataDescription& data);

/// Where a backward pass starts.
struct BackwardSeed {
  at::Tensor output;
  at::Tensor gradient;
};

/// Whether a batch of outputs has a number for each of a target's. One of the two may be flat.
bool fits_values(const at::Tensor& output, const FieldDescription& target);

/// The first output that fits a target of values, or else the first that is not a loss or another
/// single number, or else the first.
const at::Tensor& prediction_among(const sdk::Tensors& outputs, const DataDescription& data);

/// A view of logits with their classes on the last axis. PyTorch has them on the one after the
/// batch's, and sequence models on the last. The shapes tell which, or else the plan does.
at::Tensor with_classes_last(const at::Tensor& logits, const at::Tensor& labels,
                             const JobPlan& plan);

/// The same for a target that holds a probability for each class, or for its logits.
inline at::Tensor with_classes_last(const at::Tensor& by_class, const JobPlan& plan) {
  return plan.has_classes_first ? by_class.movedim(1, -1) : by_class;
}

/// Undoes `normalize_y` in a batch of outputs that are on the host.
sdk::Tensors in_target_units(const sdk::Tensors& outputs, const DataDescription& data);

/// Computes a batch's loss from the model's outputs, and adds it and its metrics to the sums.
class Loss {
 public:
  /// The references must outlive it. Throws SettingError for a key that the loss cannot apply.
  Loss(const JobPlan& plan, const DataDescription& data, PluginModel& model, MetricSums& sums);

  /// The seed is undefined when gradients are off or there is no loss. Throws SettingError if the
  /// outputs do not fit the target. `own_share` is BatchFeed's.
  BackwardSeed add_batch(Phase phase, const sdk::Tensors& outputs, const sdk::Tensors& batch,
                         const kernels::Kernels& kernels, const at::Tensor& own_share = {});

  const kernels::LabelRule& label_rule() const { return label_rule_; }

 private:
  void check_keys() const;
  void check_weight_count(int64_t outputs) const;
  bool fits_classes(const at::Tensor& prediction, const at::Tensor& labels) const;
  BackwardSeed add_labelled(Phase phase, const at::Tensor& prediction, const at::Tensor& labels,
                            const kernels::Kernels& kernels, const at::Tensor& own_share);
  at::Tensor loss_on_values(Phase phase, const at::Tensor& prediction, const at::Tensor& target);
  at::Tensor loss_on_probabilities(Phase phase, const at::Tensor& logits, const at::Tensor& wanted);
  at::Tensor loss_of_model(Phase phase, const sdk::Tensors& outputs, const sdk::Tensors& batch);

  LossKind loss_;
  bool is_assumed_;  ///< it is a built-in loss that the job does not name
  const JobPlan* plan_;
  const DataDescription* data_;
  PluginModel* model_;
  MetricSums* sums_;
  at::Tensor one_;
  at::Tensor class_weights_;
  kernels::LabelRule label_rule_;
  at::Tensor target_units_;  ///< of a scaled target of several numbers, to report the loss in
};

}  // namespace packrun::worker
