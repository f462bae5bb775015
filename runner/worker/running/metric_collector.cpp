#include "runner/worker/running/metric_collector.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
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

MetricCollector::MetricCollector(Steps& steps, Lane& lane, const MetricGoal& best_by)
    : job_(&steps.job()), steps_(&steps), lane_(&lane) {
  if (job_->plan.saved_weights == SavedWeights::best) {
    best_.emplace(steps, best_by);
  }
}

void MetricCollector::queue_reading(const Milestone& milestone) {
  Copy copy{.milestone = milestone, .tensors = copy_to_host(steps_->sums().all())};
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
  const at::Tensor& sums = steps_->sums().of(Phase::validation);
  at::Tensor tally;
  if (const SplitMetrics* split_metrics = steps_->split_metrics(Phase::validation)) {
    tally = split_metrics->close();
    copy.tally = copy_to_host(tally);
  }
  if (best_) {
    copy.is_best =
        best_->consider({training_sums, copy.milestone.value().trained_samples, sums, tally});
  }
  sums.zero_();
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
      copied.add(name, copy_to_host(tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor));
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
  Metrics metrics = read(milestone, copy.tensors.first(), copy.tally);
  if (copy.is_best.defined() && copy.is_best.item<bool>()) {
    metrics_[kBestStep] = static_cast<double>(milestone.step);
    metrics_[kBestLoss] = metrics.at("val_loss");
  }
  if (!milestone.scored) {
    history_.push_back({milestone.epoch, milestone.step, std::move(metrics)});
  } else if (metrics.empty()) {
    diverged_ = holds_nan(predictions_);  // a split without labels has no loss to show it
  }
}

Metrics MetricCollector::metrics() const {
  Metrics metrics = metrics_;
  const auto step = metrics_.find(kBestStep);
  if (!best_ || step == metrics_.end()) {
    return metrics;
  }
  const auto best = std::ranges::find(history_, step->second, &HistoryPoint::step);
  for (const auto& [name, value] : best != history_.end() ? best->metrics : Metrics()) {
    metrics[name] = value;
  }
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

Metrics MetricCollector::read(const Milestone& milestone, const at::Tensor& sums,
                              const at::Tensor& tally) {
  Metrics metrics;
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
