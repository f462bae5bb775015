#include "runner/worker/steps/optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr int64_t kStateAlignment = 32;

int64_t state_elements(const kernels::UpdateRule& rule, const at::Tensor& parameter) {
  const int64_t elements = rule.state_count() * parameter.numel();
  return (elements + kStateAlignment - 1) / kStateAlignment * kStateAlignment;
}

/// The kernel walks memory, so a gradient must be laid out as its parameter is.
at::Tensor laid_out_like(const at::Tensor& parameter, const at::Tensor& gradient) {
  const at::Tensor dense = gradient.is_sparse() ? gradient.to_dense() : gradient;
  const bool matches = (parameter.is_contiguous() && dense.is_contiguous()) ||
                       parameter.strides() == dense.strides();
  return matches ? dense : at::empty_like(parameter).copy_(dense);
}

}  // namespace

void check_trainable(const sdk::Tensors& parameters) {
  if (parameters.empty()) {
    throw SettingError("model", "the model has no parameter to train", "use `task: eval`");
  }
  for (const auto& [name, tensor] : parameters) {
    if (tensor.scalar_type() != at::kFloat || !tensor.is_non_overlapping_and_dense()) {
      throw SettingError("model",
                         c10::str("the parameter `", name, "` is not a dense float32 tensor"),
                         "keep parameters in float32, and use `precision: bf16` for speed");
    }
  }
}

Optimizer::Optimizer(const kernels::UpdateRule& rule, const sdk::Tensors& parameters)
    : rule_(rule), missed_steps_(parameters.size()) {
  check_trainable(parameters);
  int64_t total = 0;
  for (const sdk::NamedTensor& parameter : parameters) {
    parameters_.push_back(parameter.tensor);
    total += state_elements(rule, parameter.tensor);
  }
  state_ = at::zeros({total}, parameters.first().options());
  auto* state = state_.data_ptr<float>();
  for (const at::Tensor& parameter : parameters_) {
    states_.push_back(state);
    state += state_elements(rule, parameter);
  }
}

void Optimizer::step(const BackwardSeed& seed, const int64_t* first_step, int offset,
                     bool is_forked, const kernels::Kernels& kernels) {
  if (!seed.output.requires_grad()) {
    throw SettingError("model", "the loss does not depend on any of the model's parameters");
  }
  // A saved tensor that was freed on the way could be reused while another stream still reads it.
  const std::vector<at::Tensor> found =
      torch::autograd::grad({seed.output}, parameters_, {seed.gradient}, /*retain_graph=*/is_forked,
                            /*create_graph=*/false, /*allow_unused=*/true);
  const at::NoGradGuard no_gradients;
  std::vector<at::Tensor> gradients;
  std::vector<kernels::TensorUpdate> updates;
  for (size_t index = 0; index < found.size(); ++index) {
    const at::Tensor& parameter = parameters_[index];
    if (!found[index].defined()) {
      ++missed_steps_[index];
      continue;
    }
    gradients.push_back(laid_out_like(parameter, found[index]));
    updates.push_back({parameter.data_ptr<float>(), gradients.back().const_data_ptr<float>(),
                       states_[index], parameter.numel(), missed_steps_[index]});
  }
  kernels::Update launch{.rule = rule_, .first_step = first_step, .step_offset = offset};
  at::Tensor norm;
  if (rule_.max_gradient_norm > 0 && !gradients.empty()) {
    norm = at::stack(at::_foreach_norm(gradients)).norm();
    launch.gradient_norm = norm.const_data_ptr<float>();
  }
  for (const kernels::TensorUpdate& update : updates) {
    launch.tensors[launch.tensor_count++] = update;
    if (launch.tensor_count == kernels::Update::kMostTensors || &update == &updates.back()) {
      kernels.run(launch);
      launch.tensor_count = 0;
    }
  }
}

void Optimizer::reset() {
  state_.zero_();
  std::ranges::fill(missed_steps_, 0);
}

float* Optimizer::state_of(const at::Tensor& parameter) const {
  const auto found = std::ranges::find_if(
      parameters_, [&](const at::Tensor& other) { return other.is_same(parameter); });
  return states_.at(found - parameters_.begin());
}

}  // namespace packrun::worker
