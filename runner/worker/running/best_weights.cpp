#include "runner/worker/running/best_weights.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include <limits>

namespace packrun::worker {

BestWeights::BestWeights(Steps& steps, const MetricGoal& goal)
    : model_(&steps.job().model),
      steps_(&steps),
      is_of_training_(goal.metric.starts_with("train_")),
      metric_(goal.metric.substr(goal.metric.find('_') + 1)),
      should_rise_(goal.better == Better::higher),
      least_cost_(
          at::full({}, std::numeric_limits<double>::infinity(), steps.sums().all().options())) {
  for (const auto& [name, tensor] : model_->saved_state()) {
    weights_.add(name, tensor.detach().clone());
  }
}

at::Tensor BestWeights::consider(const Scores& scores) {
  const at::NoGradGuard no_gradients;
  const at::Tensor cost = should_rise_ ? measure(scores).neg() : measure(scores);
  // Weights that have diverged can still have a good accuracy.
  const at::Tensor is_sound = scores.training_sums[0].add(scores.validation_sums[0]).isfinite();
  const at::Tensor improves = cost.lt(least_cost_).logical_and(is_sound);
  const at::Tensor is_best = least_cost_.isposinf().logical_and(is_sound).logical_or(improves);
  at::where_out(least_cost_, improves, cost, least_cost_);
  auto kept = weights_.begin();
  for (const sdk::NamedTensor& current : model_->saved_state()) {
    at::Tensor best = (kept++)->tensor;
    at::where_out(best, is_best, current.tensor, best);
  }
  return copy_to_host(is_best);
}

void BestWeights::restore() const {
  auto kept = weights_.begin();
  for (const sdk::NamedTensor& current : model_->saved_state()) {
    copy_if_writable(current.tensor, (kept++)->tensor);
  }
}

void BestWeights::add_to(Snapshot& snapshot) const {
  for (const auto& [name, tensor] : weights_) {
    snapshot.live.add("best." + name, tensor);
  }
  snapshot.live.add("best_loss", least_cost_);
}

at::Tensor BestWeights::measure(const Scores& scores) const {
  const SplitMetrics* split_metrics = steps_->split_metrics(Phase::validation);
  if (!is_of_training_ && split_metrics != nullptr && split_metrics->wants(metric_)) {
    return split_metrics->measure(metric_, scores.tally, scores.validation_sums[0]);
  }
  const std::optional<int64_t> slot = steps_->sums().slot_of(metric_);
  TORCH_CHECK(slot, "the job has not measured `", metric_, "`, which chooses its best weights");
  return is_of_training_ ? scores.training_sums[slot.value()].div(scores.trained_samples)
                         : scores.validation_sums[slot.value()];
}

}  // namespace packrun::worker
