#pragma once

#include <packrun/tensors.h>

#include <vector>

#include "runner/worker/kernels/kernels.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {

/// Throws SettingError unless there are parameters, and all are float32.
void check_trainable(const sdk::Tensors& parameters);

/// The backward pass and the update of the weights.
class Optimizer {
 public:
  Optimizer(const kernels::UpdateRule& rule, const sdk::Tensors& parameters);

  /// The step's number is `*first_step + offset`, read on the device. With `is_forked`, parts of
  /// the model ran on other streams.
  void step(const BackwardSeed& seed, const int64_t* first_step, int offset, bool is_forked,
            const kernels::Kernels& kernels);

  /// Forgets every step.
  void reset();

  /// The moments of every parameter, in one tensor.
  const at::Tensor& state() const { return state_; }
  float* state_of(const at::Tensor& parameter) const;
  /// For each parameter, the steps in which it had no gradient.
  const std::vector<int64_t>& missed_steps() const { return missed_steps_; }
  void set_missed_steps(const std::vector<int64_t>& counts) { missed_steps_ = counts; }

 private:
  kernels::UpdateRule rule_;
  std::vector<at::Tensor> parameters_;
  at::Tensor state_;
  std::vector<float*> states_;  ///< each parameter's part of it
  std::vector<int64_t> missed_steps_;
};

}  // namespace packrun::worker
