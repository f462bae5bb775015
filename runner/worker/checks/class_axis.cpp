#include "runner/worker/checks/class_axis.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "runner/worker/checks/model_checks.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {
namespace {

bool has_probabilities_first(const Dataset& dataset, Split split) {
  constexpr int64_t kSamplesRead = 8;
  constexpr double kTolerance = 1e-2;
  const at::Tensor target = read_batch(dataset, split, kSamplesRead)[kTargetName];
  const auto adds_up_to_one = [&](int64_t axis) {
    return target.sum(axis).sub(1).abs().max().item<double>() < kTolerance;
  };
  return adds_up_to_one(1) && !adds_up_to_one(-1);
}

/// The first row of the last layer bears on the first class alone, at every position. Nothing if
/// no parameter is like that, as before a softmax.
std::optional<bool> first_axis_follows_a_row(const PluginModel& model, const at::Tensor& logits,
                                             const std::function<at::Tensor()>& predict) {
  constexpr int kMostTried = 8;
  const sdk::Tensors parameters = model.parameters();
  std::set<bool> answers;
  int tried = 0;
  for (auto each = parameters.end(); each != parameters.begin() && tried < kMostTried;) {
    const at::Tensor parameter = (--each)->tensor.variable_data();
    if (parameter.dim() == 0 || parameter.size(0) != logits.size(1) ||
        !parameter.is_floating_point() || !is_writable(parameter)) {
      continue;
    }
    ++tried;
    const at::Tensor row = parameter[0].clone();
    parameter[0].add_(1);
    const at::Tensor changed = predict().ne(logits);
    parameter[0].copy_(row);
    const auto holds_all = [&](int64_t axis) {
      return changed.select(axis, 0).sum().equal(changed.sum());
    };
    if (holds_all(1) != holds_all(-1)) {
      answers.insert(holds_all(1));
    }
  }
  return answers.size() == 1 ? std::optional(*answers.begin()) : std::nullopt;
}

}  // namespace

bool has_classes_first(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  const DataDescription& data = dataset.description();
  const Phase phase = evaluating_phase(plan);
  const Split split = plan.at(plan.main_phase()).split;
  if (!data.target || data.target->shape.empty() || !data.has_target[split]) {
    return false;
  }
  const std::vector<int64_t>& shape = data.target->shape;
  if (data.classes == 0) {
    return plan.loss == "cross_entropy" && has_probabilities_first(dataset, split);
  }
  const int64_t side = shape.front();
  if (side < data.classes || std::ranges::count(shape, side) < std::ssize(shape)) {
    return false;
  }
  const at::AutoGradMode gradients(phase == Phase::training);
  model.set_training(phase == Phase::training);
  const auto predict = [&] {
    seed_cpu_generator(0);
    const sdk::Tensors outputs = model.forward(tried_batch(dataset, plan.at(phase), model));
    return prediction_among(outputs, data).detach().clone();
  };
  const at::Tensor logits = predict();
  if (logits.dim() != std::ssize(shape) + 2 || logits.size(1) != side || logits.size(-1) != side) {
    return false;
  }
  if (const std::optional<bool> found = first_axis_follows_a_row(model, logits, predict)) {
    return *found;
  }
  // By custom: images and signals have their channels first, and other sequences last.
  const std::vector<int64_t>& input = data.inputs.front().shape;
  return shape.size() > 1 || (input.size() == 2 && input.front() != side && input.back() == side);
}

}  // namespace packrun::worker
