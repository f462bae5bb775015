#pragma once

#include <packrun/tensors.h>

#include <optional>
#include <vector>

#include "runner/worker/kernels/kernels.h"
#include "runner/worker/steps/loss.h"
#include "runner/worker/steps/weight_average.h"

namespace packrun::worker {

/// Throws SettingError unless there are parameters, and all are float32.
void check_trainable(const sdk::Tensors& parameters);

/// The first of the plan's groups that matches any name of the parameter, or null.
const ParameterGroup* group_of(const at::Tensor& parameter, const JobPlan& plan,
                               const sdk::Tensors& all_parameters);

/// Throws SettingError for a pattern of a group that names no parameter.
void check_groups(const JobPlan& plan, const sdk::Tensors& all_parameters);

/// Updates any number of tensors, in as few launches as it takes. `launch` has none of its own.
void run_update(kernels::Update launch, const std::vector<kernels::TensorUpdate>& tensors,
                const kernels::Kernels& kernels);

/// The backward pass and the update of the weights, and of their averages.
class Optimizer {
 public:
  Optimizer(const JobPlan& plan, const PluginModel& model);

  /// Takes in a batch, whose number is `*first_batch + offset`, read on the device. With
  /// `is_forked`, parts of the model ran on other streams.
  void step(const BackwardSeed& seed, const int64_t* first_batch, int offset, bool is_forked,
            const kernels::Kernels& kernels);

  // As those of Steps.
  void set_plateau_factor(double factor) { plateau_factor_.fill_(factor); }
  void use_averaged_weights(bool is_wanted);
  void rewind();
  void add_to(Snapshot& snapshot) const;
  void resume(const CheckpointHeader& header);

  // For a kernel that takes whole steps.
  const kernels::UpdateRule& rule() const { return rule_; }
  float* state_of(const at::Tensor& parameter) const;
  kernels::Rates rates_of(const at::Tensor& parameter) const;

 private:
  /// What the rule keeps of a parameter, in the order of the parameter's memory.
  at::Tensor run_of(size_t parameter, int run) const;
  size_t index_of(const at::Tensor& parameter) const;

  kernels::UpdateRule rule_;
  bool may_stack_;
  std::vector<at::Tensor> parameters_;
  at::Tensor state_;             ///< of every parameter
  std::vector<int64_t> starts_;  ///< of each parameter's part of it
  std::vector<kernels::Rates> rates_;
  at::Tensor rates_on_device_;  ///< if the job has groups
  at::Tensor plateau_factor_;
  std::optional<WeightAverage> average_;

  // Replays leave these three behind, but then every batch has the same gradients.
  int64_t batches_ = 0;
  /// On the host: whether each parameter has had a gradient in this step.
  at::Tensor has_gradient_;
  std::vector<int64_t> missed_steps_;  ///< in which each had none
};

}  // namespace packrun::worker
