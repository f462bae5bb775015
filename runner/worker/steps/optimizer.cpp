#include "runner/worker/steps/optimizer.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <iterator>

#include "formats/listing.h"
#include "formats/weights/name_patterns.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr int64_t kStateAlignment = 32;

int64_t state_elements(const kernels::UpdateRule& rule, const at::Tensor& parameter) {
  const int64_t elements = rule.run_count() * parameter.numel();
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

const ParameterGroup* group_of(const at::Tensor& parameter, const JobPlan& plan,
                               const sdk::Tensors& all_parameters) {
  for (const ParameterGroup& group : plan.groups) {
    for (const auto& [name, tensor] : all_parameters) {
      if (tensor.is_same(parameter) && formats::matches_any(group.patterns, name)) {
        return &group;
      }
    }
  }
  return nullptr;
}

void check_groups(const JobPlan& plan, const sdk::Tensors& all_parameters) {
  std::vector<std::string> names;
  for (const sdk::NamedTensor& parameter : all_parameters) {
    names.push_back(parameter.name);
  }
  for (const ParameterGroup& group : plan.groups) {
    if (const std::string* idle = formats::find_idle_pattern(group.patterns, names)) {
      throw SettingError("optimizer.groups",
                         "`" + *idle + "` matches none of the model's parameters",
                         "its parts are " + formats::listing(formats::top_level_patterns(names)));
    }
  }
}

void run_update(kernels::Update launch, const std::vector<kernels::TensorUpdate>& tensors,
                const kernels::Kernels& kernels) {
  for (const kernels::TensorUpdate& tensor : tensors) {
    launch.tensors[launch.tensor_count++] = tensor;
    if (launch.tensor_count == kernels::Update::kMostTensors || &tensor == &tensors.back()) {
      kernels.run(launch);
      launch.tensor_count = 0;
    }
  }
}

Optimizer::Optimizer(const JobPlan& plan, const PluginModel& model)
    : rule_(plan.update), may_stack_(plan.compiles) {
  const sdk::Tensors trained = model.trained_parameters();
  check_trainable(trained);
  const sdk::Tensors all = model.parameters();
  const at::TensorOptions options = trained.first().options();
  int64_t total = 0;
  std::vector<double> rates;
  for (const sdk::NamedTensor& parameter : trained) {
    parameters_.push_back(parameter.tensor);
    starts_.push_back(total);
    total += state_elements(rule_, parameter.tensor);
    const ParameterGroup* group = group_of(parameter.tensor, plan, all);
    rates_.push_back(group != nullptr ? group->rates
                                      : kernels::Rates{rule_.learning_rate, rule_.weight_decay});
    rates.insert(rates.end(), {rates_.back().learning_rate, rates_.back().weight_decay});
  }
  state_ = at::zeros({total}, options);
  has_gradient_ = at::zeros({std::ssize(parameters_)}, at::kBool);
  missed_steps_.resize(parameters_.size());
  if (!plan.groups.empty()) {
    rates_on_device_ = at::tensor(rates, at::kDouble).to(options.device());
  }
  if (rule_.schedule.shape == kernels::Schedule::Shape::plateau) {
    plateau_factor_ = at::ones({}, options.dtype(at::kDouble));
    rule_.schedule.plateau_factor = plateau_factor_.const_data_ptr<double>();
  }
  if (rule_.average_share > 0) {
    std::vector<at::Tensor> places;
    places.reserve(parameters_.size());
    for (size_t index = 0; index < parameters_.size(); ++index) {
      places.push_back(run_of(index, rule_.run_count() - 1));
    }
    average_.emplace(model, places);
  }
}

void Optimizer::step(const BackwardSeed& seed, const int64_t* first_batch, int offset,
                     bool is_forked, const kernels::Kernels& kernels) {
  if (!seed.output.requires_grad()) {
    throw SettingError("model", "the loss does not depend on any of the model's parameters");
  }
  std::vector<at::Tensor> live;  // a model may have frozen some since it was built
  std::ranges::copy_if(parameters_, std::back_inserter(live), &at::Tensor::requires_grad);
  // A saved tensor that was freed on the way could be reused while another stream still reads it.
  const std::vector<at::Tensor> found =
      torch::autograd::grad({seed.output}, live, {seed.gradient}, /*retain_graph=*/is_forked,
                            /*create_graph=*/false, /*allow_unused=*/true);
  const at::NoGradGuard no_gradients;
  const bool accumulates = rule_.accumulation.is_used();
  const bool ends_step = rule_.accumulation.role_of(batches_++).ends_step;
  const auto* const rates =
      rates_on_device_.defined()
          ? static_cast<const kernels::Rates*>(rates_on_device_.const_data_ptr())
          : nullptr;
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> of_step;
  std::vector<kernels::TensorUpdate> updates;
  auto next = found.begin();
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const at::Tensor& parameter = parameters_[index];
    const at::Tensor gradient = parameter.requires_grad() ? *next++ : at::Tensor();
    bool& has_gradient = has_gradient_.data_ptr<bool>()[index];
    if (gradient.defined() || has_gradient) {
      has_gradient = !ends_step;
      gradients.push_back(gradient.defined() ? laid_out_like(parameter, gradient)
                                             : at::zeros_like(parameter));
      of_step.push_back(accumulates ? run_of(index, rule_.state_count()) : gradients.back());
      updates.push_back({parameter.data_ptr<float>(), gradients.back().const_data_ptr<float>(),
                         state_.data_ptr<float>() + starts_[index], parameter.numel(),
                         missed_steps_[index], rates != nullptr ? rates + index : nullptr});
      continue;
    }
    missed_steps_[index] += ends_step ? 1 : 0;
    if (average_) {
      updates.push_back({parameter.data_ptr<float>(), nullptr,
                         run_of(index, rule_.run_count() - 1).data_ptr<float>(),
                         parameter.numel()});
    }
  }
  kernels::Update launch{
      .rule = rule_, .first_batch = first_batch, .batch_offset = offset, .may_stack = may_stack_};
  at::Tensor norm;
  if (rule_.max_gradient_norm > 0 && !gradients.empty()) {
    if (accumulates) {
      launch.part = kernels::Update::Part::accumulating;
      run_update(launch, updates, kernels);
      launch.part = kernels::Update::Part::stepping;
    }
    norm = at::stack(at::_foreach_norm(of_step)).norm();
    launch.gradient_norm = norm.const_data_ptr<float>();
  }
  if (average_) {
    std::ranges::copy(average_->updates(), std::back_inserter(updates));
  }
  run_update(launch, updates, kernels);
}

void Optimizer::use_averaged_weights(bool is_wanted) {
  if (average_) {
    average_->stand_in(is_wanted);
  }
}

void Optimizer::rewind() {
  state_.zero_();
  batches_ = 0;
  has_gradient_.zero_();
  std::ranges::fill(missed_steps_, 0);
  if (average_) {
    average_->reset();
  }
}

void Optimizer::add_to(Snapshot& snapshot) const {
  snapshot.live.add("optimizer", state_);
  snapshot.header.missed_steps = missed_steps_;
  if (rule_.accumulation.is_used()) {
    snapshot.live.add("has_gradient", has_gradient_);
  }
  if (average_) {
    average_->add_to(snapshot);
  }
}

void Optimizer::resume(const CheckpointHeader& header) {
  batches_ = header.position.done[static_cast<size_t>(Phase::training)];
  missed_steps_ = header.missed_steps;
}

float* Optimizer::state_of(const at::Tensor& parameter) const {
  return state_.data_ptr<float>() + starts_.at(index_of(parameter));
}

kernels::Rates Optimizer::rates_of(const at::Tensor& parameter) const {
  return rates_.at(index_of(parameter));
}

at::Tensor Optimizer::run_of(size_t parameter, int run) const {
  const int64_t elements = parameters_[parameter].numel();
  return state_.narrow(0, starts_[parameter] + run * elements, elements);
}

size_t Optimizer::index_of(const at::Tensor& parameter) const {
  const auto found = std::ranges::find_if(
      parameters_, [&](const at::Tensor& other) { return other.is_same(parameter); });
  return static_cast<size_t>(found - parameters_.begin());
}

}  // namespace packrun::worker
