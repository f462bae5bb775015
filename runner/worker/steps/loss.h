// A job's loss and metrics.
#pragma once

#include <packrun/tensors.h>

#include <optional>
#include <string>
#include <vector>

#include "runner/job/job.h"
#include "runner/worker/kernels/fused_mlp/pointwise.h"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/state/checkpoint_file.h"

namespace packrun::worker {

enum class LossKind { none, cross_entropy, mse, mae, bce, model };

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

/// Whether the job takes a PyTorch file's own loss without naming it. The first release gave such
/// a job a built-in loss.
bool defaults_to_returned_loss(const Settings& settings, const PluginModel& model);

/// Metrics are kept on the device, as float64 sums over samples.
class Loss {
 public:
  /// The loss, the accuracy, and the model's own.
  static constexpr int64_t kSumCount = 32;

  /// Throws SettingError if the loss does not suit the data.
  Loss(const JobPlan& plan, const DataDescription& data, const PluginModel& model,
       at::Device device);

  LossKind loss() const { return loss_; }
  const char* loss_name() const;

  /// The loss, if a fused step has it, for a model that gives `outputs` numbers for a sample.
  static std::optional<fused_mlp::Loss> fused_loss(const JobPlan& plan, const DataDescription& data,
                                                   const PluginModel& model, int64_t outputs);
  /// Fused steps add to the sums themselves.
  void expect_sums_of(fused_mlp::Loss loss);

  /// Adds a batch to `sums`. The seed is undefined when gradients are off or there is no loss.
  /// Throws SettingError if the outputs do not fit the target.
  BackwardSeed add_batch(PluginModel& model, const sdk::Tensors& outputs, const sdk::Tensors& batch,
                         const at::Tensor& sums, const kernels::Kernels& kernels);

  /// Names and averages a copy of the sums over `samples` samples of a split.
  void report(const double* sums, int64_t samples, Split split, Metrics& metrics) const;

  /// Where the sums hold a metric such as "accuracy", if the batches so far have had it.
  std::optional<int64_t> slot_of(std::string_view metric) const;

  /// Undoes `normalize_y` in a batch of outputs that are on the host.
  sdk::Tensors in_target_units(const sdk::Tensors& outputs) const;

  /// Which metrics the sums hold is learnt from the first batches.
  void add_to(CheckpointHeader& bookmark) const;
  void resume(const CheckpointHeader& bookmark);

 private:
  static LossKind choose_loss(const JobPlan& plan, const DataDescription& data,
                              const PluginModel& model);
  bool fits_classes(const at::Tensor& prediction, const at::Tensor& labels) const;
  BackwardSeed add_labelled(const at::Tensor& prediction, const at::Tensor& labels,
                            const at::Tensor& sums, const kernels::Kernels& kernels);
  at::Tensor loss_on_values(const at::Tensor& prediction, const at::Tensor& target,
                            const at::Tensor& sums);
  at::Tensor loss_of_model(PluginModel& model, const sdk::Tensors& outputs,
                           const sdk::Tensors& batch, const at::Tensor& sums);
  void add_accuracy(const at::Tensor& right, const at::Tensor& sums);
  void add_own_metrics(const sdk::Tensors& metrics, int64_t rows, const at::Tensor& sums);

  LossKind loss_;
  bool is_assumed_;  ///< it is a built-in loss that the job does not name
  const DataDescription* data_;
  at::Tensor one_;
  // A loss is reported in the target's own units: by a factor, or if the target has several
  // numbers, by a second loss that weighs each.
  double loss_unit_ = 1;
  at::Tensor target_units_;
  bool has_accuracy_ = false;
  std::vector<std::string> own_metrics_;
};

}  // namespace packrun::worker
