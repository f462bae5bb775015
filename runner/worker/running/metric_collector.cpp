#include "runner/worker/running/metric_collector.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace packrun::worker {
namespace {

constexpr const char* kBestStep = "val_best_step";
constexpr const char* kBestLoss = "val_best_loss";

bool holds_nan(const Predictions& predictions) {
  return std::ranges::any_of(predictions, [](const auto& output) {
    return std::ranges::any_of(
        output.second, [](const at::Tensor& piece) { return piece.isnan().any().item<bool>(); });
  });
}

/// Outputs that are NaN still have a largest one, and so an accuracy, which means nothing.
void void_if_loss_is_nan(Split split, Metrics& metrics) {
  const std::string prefix = c10::str(name_of(split), "_");
  const auto loss = metrics.find(prefix + "loss");
  if (loss == metrics.end() || !std::isnan(loss->second)) {
    return;
  }
  for (auto& [name, value] : metrics) {
    if (name.starts_with(prefix)) {
      value = loss->second;
    }
  }
}

}  // namespace

/// For `save.weights: best`: a copy of the weights that have validated best so far. The device
/// decides which those are, so training never waits for the host.
class MetricCollector::BestWeights {
 public:
  BestWeights(Steps& steps, const MetricGoal& goal)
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

  /// Takes the model's weights if they beat the best, or if the metric has been NaN so far. Returns
  /// whether it did, as a tensor on its way to the host. `tally` is of the SplitMetrics, if any.
  at::Tensor consider(const at::Tensor& training_sums, int64_t trained_samples,
                      const at::Tensor& tally, const Metrics& logged) {
    const at::NoGradGuard no_gradients;
    const at::Tensor& validation_sums = steps_->sums().of(Phase::validation);
    const auto own = logged.find((is_of_training_ ? "train_" : "val_") + metric_);
    const at::Tensor score = own != logged.end() ? at::full({}, own->second, least_cost_.options())
                             : is_of_training_
                                 ? steps_->sums().mean_of(training_sums, slot(), trained_samples)
                                 : validation_score(validation_sums, tally);
    const at::Tensor cost = should_rise_ ? score.neg() : score;
    // Weights that have diverged can still have a good accuracy.
    const at::Tensor is_sound = training_sums[0].add(validation_sums[0]).isfinite();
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

  void restore() const {
    auto kept = weights_.begin();
    for (const sdk::NamedTensor& current : model_->saved_state()) {
      copy_if_writable(current.tensor, (kept++)->tensor);
    }
  }

  void add_to(Snapshot& snapshot) const {
    for (const auto& [name, tensor] : weights_) {
      snapshot.live.add("best." + name, tensor);
    }
    snapshot.live.add("best_loss", least_cost_);
  }

  const sdk::Tensors& tensors() const { return weights_; }

 private:
  /// A number that rises and falls with the metric.
  at::Tensor validation_score(const at::Tensor& sums, const at::Tensor& tally) const {
    const SplitMetrics* split_metrics = steps_->split_metrics(Phase::validation);
    return split_metrics != nullptr && split_metrics->wants(metric_)
               ? split_metrics->measure(metric_, tally, sums[0])
               : sums[slot()];
  }

  int64_t slot() const {
    const std::optional<int64_t> found = steps_->sums().slot_of(metric_);
    TORCH_CHECK(found, "the job has not measured `", metric_, "`, which chooses its best weights");
    return found.value();
  }

  const PluginModel* model_;
  Steps* steps_;
  bool is_of_training_;
  std::string metric_;  ///< without its split
  bool should_rise_;
  sdk::Tensors weights_;
  at::Tensor least_cost_;  ///< the best measure, negated if it should rise
};

MetricCollector::MetricCollector(Steps& steps, Lane& lane, const MetricGoal& best_by)
    : job_(&steps.job()), steps_(&steps), lane_(&lane) {
  if (job_->plan.saved_weights == SavedWeights::best) {
    best_ = std::make_unique<BestWeights>(steps, best_by);
  }
}

MetricCollector::~MetricCollector() = default;

void MetricCollector::queue_reading(const Milestone& milestone, Metrics logged) {
  Copy copy{.milestone = milestone,
            .tensors = copy_to_host(steps_->sums().all()),
            .logged = std::move(logged)};
  if (milestone.validated) {
    close_validation(steps_->sums().of(Phase::training), copy);
  } else if (const SplitMetrics* split_metrics = steps_->split_metrics(Phase::scoring);
             split_metrics != nullptr && milestone.scored) {
    copy.tally = copy_to_host(split_metrics->close());
  }
  close_epoch(milestone);
  copy.mark = lane_->mark();
  copies_.push_back(std::move(copy));
}

void MetricCollector::begin_reading(const Milestone& milestone, bool needs_decision) {
  // A copy to the host on this lane would let the validation fill the GPU ahead of the next step.
  close_epoch(milestone);
  copies_.push_back(
      {.milestone = milestone, .is_overlapped = true, .needs_decision = needs_decision});
}

void MetricCollector::finish_reading(Lane& other, const at::Tensor& sums) {
  Copy& copy = *std::find_if(copies_.rbegin(), copies_.rend(),
                             [](const Copy& each) { return each.is_overlapped; });
  copy.tensors = copy_to_host(sums);
  copy.validation_sums = copy_to_host(steps_->sums().of(Phase::validation));
  close_validation(sums[static_cast<int64_t>(Phase::training)], copy);
  copy.other_lane = &other;
  copy.other_mark = other.mark();
}

void MetricCollector::close_epoch(const Milestone& milestone) {
  if (milestone.ends_epoch) {
    steps_->sums().of(Phase::training).zero_();
  }
}

void MetricCollector::close_validation(const at::Tensor& training_sums, Copy& copy) {
  at::Tensor tally;
  if (const SplitMetrics* split_metrics = steps_->split_metrics(Phase::validation)) {
    tally = split_metrics->close();
    copy.tally = copy_to_host(tally);
  }
  if (best_) {
    copy.is_best =
        best_->consider(training_sums, copy.milestone.value().trained_samples, tally, copy.logged);
  }
  steps_->sums().of(Phase::validation).zero_();
}

bool MetricCollector::has_arrived(const Copy& copy) const {
  return lane_->has_reached(copy.mark) &&
         (!copy.is_overlapped ||
          (copy.other_lane != nullptr && copy.other_lane->has_reached(copy.other_mark)));
}

void MetricCollector::restore_best_weights() const {
  if (best_) {
    best_->restore();
  }
}

void MetricCollector::queue_predictions(const sdk::Tensors& outputs) {
  sdk::Tensors copied;
  for (const auto& [name, tensor] : outputs) {
    // A number for the whole batch, such as a loss, is no prediction.
    if (tensor.defined() && tensor.dim() > 0) {
      const at::Tensor real =
          tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
      copied.add(name, copy_to_host(real.is_floating_point() ? real.to(at::kFloat) : real));
    }
  }
  copies_.push_back({lane_->mark(), std::nullopt, std::move(copied)});
}

std::vector<HistoryPoint> MetricCollector::collect() {
  for (; !copies_.empty() && !awaits_decision_ && has_arrived(copies_.front());
       copies_.pop_front()) {
    const Copy& copy = copies_.front();
    awaits_decision_ = copy.needs_decision;
    if (!diverged_) {
      take_in(copy);
    } else if (copy.is_best.defined() && copy.is_best.item<bool>()) {
      // Steps that were queued past the divergence have replaced the weights of that step.
      metrics_.erase(kBestStep);
      metrics_.erase(kBestLoss);
    }
  }
  return {history_.begin() + std::exchange(collected_points_, std::ssize(history_)),
          history_.end()};
}

void MetricCollector::take_in(const Copy& copy) {
  if (!copy.milestone) {
    for (const auto& [name, tensor] : in_target_units(copy.tensors, job_->description())) {
      // Out of pinned memory, which is scarce.
      predictions_[name].push_back(at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor));
    }
    return;
  }
  const Milestone& milestone = *copy.milestone;
  if (copy.is_overlapped) {
    copy.tensors.first()[static_cast<int64_t>(Phase::validation)].copy_(copy.validation_sums);
  }
  Metrics metrics = read(copy);
  if (copy.is_best.defined() && copy.is_best.item<bool>()) {
    metrics_[kBestStep] = static_cast<double>(milestone.step);
    if (metrics.contains("val_loss")) {
      metrics_[kBestLoss] = metrics.at("val_loss");
    }
  }
  if (!milestone.scored) {
    history_.push_back({milestone.epoch, milestone.step, std::move(metrics)});
  } else if (metrics.empty()) {
    diverged_ = holds_nan(predictions_);  // a split without labels has no loss to show it
  }
}

Metrics MetricCollector::metrics() const {
  const auto step = metrics_.find(kBestStep);
  const auto best = best_ && step != metrics_.end()
                        ? std::ranges::find(history_, step->second, &HistoryPoint::step)
                        : history_.end();
  Metrics metrics = best != history_.end() ? best->metrics : Metrics();
  metrics.insert(metrics_.begin(), metrics_.end());  // those that it lacks
  return metrics;
}

void MetricCollector::add_to(Snapshot& snapshot) const {
  if (best_) {
    best_->add_to(snapshot);
  }
  snapshot.header.reported_steps = steps_done_;
  snapshot.header.metrics = metrics_;
  snapshot.header.history = history_;
  snapshot.predictions = predictions_;
}

void MetricCollector::resume(Snapshot snapshot) {
  steps_done_ = snapshot.header.reported_steps;
  metrics_ = std::move(snapshot.header.metrics);
  if (!best_) {  // the state may be a parent's
    metrics_.erase(kBestStep);
    metrics_.erase(kBestLoss);
  }
  history_ = std::move(snapshot.header.history);
  predictions_ = std::move(snapshot.predictions);
}

sdk::Tensors MetricCollector::weights_to_save() const {
  if (best_ && metrics_.contains(kBestStep)) {
    return best_->tensors();
  }
  // Steps were queued past the one that diverged, and how many is a matter of timing.
  const bool saves_last = job_->plan.saved_weights == SavedWeights::last && !diverged_;
  return saves_last ? job_->model.saved_state() : sdk::Tensors();
}

Metrics MetricCollector::read(const Copy& copy) {
  const Milestone& milestone = copy.milestone.value();
  const at::Tensor& sums = copy.tensors.first();
  const at::Tensor& tally = copy.tally;
  Metrics metrics = copy.logged;
  for (const auto& [name, value] : metrics) {
    diverged_ = diverged_ || (name.ends_with("_loss") && !std::isfinite(value));
  }
  const auto add = [&](Phase phase, int64_t samples) {
    const double* row = sums.const_data_ptr<double>() + static_cast<int64_t>(phase) * sums.size(1);
    steps_->sums().report(row, samples, job_->plan.at(phase).split, metrics);
    diverged_ = diverged_ || !std::isfinite(row[0]);
  };
  if (milestone.trained_samples > 0) {
    add(Phase::training, milestone.trained_samples);
  }
  if (milestone.validated || milestone.scored) {
    const Phase phase = milestone.scored ? Phase::scoring : Phase::validation;
    add(phase, job_->plan.at(phase).order.samples);
    if (tally.defined()) {
      steps_->split_metrics(phase)->report(tally, metrics);
    }
  }
  for (const Split split : kSplits) {
    void_if_loss_is_nan(split, metrics);
  }
  steps_done_ = milestone.step;
  for (const auto& [name, value] : metrics) {
    metrics_[name] = value;
  }
  return metrics;
}

}  // namespace packrun::worker
