#include "runner/worker/steps/metric_sums.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cctype>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr int64_t kLossSum = 0;
constexpr int64_t kAccuracySum = 1;
constexpr int64_t kFirstOwnSum = 2;
constexpr int64_t kLabelWeightSum = 30;
constexpr int64_t kLabelCount = 31;
constexpr int64_t kSumCount = 32;

}  // namespace

bool is_metric_name(const std::string& name) {
  return !name.empty() && name != "loss" && std::ranges::all_of(name, [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_';
  });
}

MetricSums::MetricSums(LossKind loss, const JobPlan& plan, const DataDescription& data,
                       at::Device device)
    : loss_(loss),
      data_(&data),
      has_label_sums_(data.classes > 0 && (data.ignored_label || !plan.class_weights.empty())),
      all_(at::zeros({std::ssize(kPhases), kSumCount},
                     at::TensorOptions(device).dtype(at::kDouble))) {
  std::ranges::copy(all_.unbind(), rows_.begin());
}

double* MetricSums::label_sums(Phase phase) const {
  return has_label_sums_ ? of(phase).data_ptr<double>() + kLabelWeightSum : nullptr;
}

void MetricSums::add_loss(Phase phase, const at::Tensor& mean, int64_t samples) const {
  of(phase)[kLossSum].add_(mean.detach().reshape({}), samples);
  if (data_->has_whole_batches && !data_->target) {
    of(phase)[kLabelCount].add_(samples);
  }
}

void MetricSums::add_accuracy(Phase phase, const at::Tensor& is_right) {
  const auto share = static_cast<double>(is_right.size(0)) / static_cast<double>(is_right.numel());
  of(phase)[kAccuracySum].add_(is_right.sum(at::kDouble), share);
  has_accuracy_ = true;
}

void MetricSums::add_guesses(Phase phase, const at::Tensor& guesses, const at::Tensor& labels) {
  if (!data_->ignored_label) {
    add_accuracy(phase, guesses.eq(labels));
    return;
  }
  const at::Tensor counts = labels.ne(*data_->ignored_label);
  of(phase)[kAccuracySum].add_(guesses.eq(labels).logical_and(counts).sum(at::kDouble));
  of(phase)[kLabelCount].add_(counts.sum(at::kDouble));
  has_accuracy_ = true;
}

void MetricSums::add_own(Phase phase, const sdk::Tensors& means, int64_t samples) {
  const int64_t end = has_label_sums_ || data_->has_whole_batches ? kLabelWeightSum : kSumCount;
  for (const auto& [name, mean] : means) {
    auto known = std::ranges::find(own_metrics_, name);
    if (known == own_metrics_.end()) {
      known = own_metrics_.insert(known, name);
    }
    const int64_t slot = kFirstOwnSum + (known - own_metrics_.begin());
    if (!is_metric_name(name) || !mean.defined() || mean.numel() != 1 || slot >= end) {
      throw SettingError("model", c10::str("the model's metric '", name, "' cannot be used"),
                         c10::str("a model may have ", end - kFirstOwnSum,
                                  " metrics, each one number, named with letters, digits and _, "
                                  "and not `loss`"));
    }
    of(phase)[slot].add_(mean.detach().reshape({}), samples);
  }
}

void MetricSums::report(const double* row, int64_t samples, Split split, Metrics& metrics) const {
  if (loss_ == LossKind::none || (data_->target && !data_->has_target[split])) {
    return;
  }
  const auto put = [&](const std::string& name, int64_t slot, double unit) {
    const std::optional<int64_t> divisor = divisor_of(slot);
    metrics[std::string(name_of(split)) + "_" + name] =
        unit * row[slot] / (divisor ? row[*divisor] : static_cast<double>(samples));
  };
  // The loss is shown in the target's own units. Loss has seen to those of several numbers.
  const std::vector<double>& units = data_->target_deviation;
  const double unit = is_scaled(loss_, *data_) && units.size() == 1 ? units[0] : 1;
  put("loss", kLossSum, loss_ == LossKind::mse ? unit * unit : unit);
  if (has_accuracy_) {
    put("accuracy", kAccuracySum, 1);
  }
  for (int64_t own = 0; own < std::ssize(own_metrics_); ++own) {
    put(own_metrics_[own], kFirstOwnSum + own, 1);
  }
}

std::optional<int64_t> MetricSums::slot_of(std::string_view metric) const {
  if (const auto own = std::ranges::find(own_metrics_, metric); own != own_metrics_.end()) {
    return kFirstOwnSum + (own - own_metrics_.begin());
  }
  if (metric == "accuracy" && has_accuracy_) {
    return kAccuracySum;
  }
  return metric == "loss" ? std::optional(kLossSum) : std::nullopt;
}

at::Tensor MetricSums::mean_of(const at::Tensor& row, int64_t slot, int64_t samples) const {
  const std::optional<int64_t> divisor = divisor_of(slot);
  return divisor ? row[slot].div(row[*divisor]) : row[slot].div(samples);
}

std::optional<int64_t> MetricSums::divisor_of(int64_t slot) const {
  if (data_->has_whole_batches && !data_->target) {
    return kLabelCount;  // the plan may count batches
  }
  if (has_label_sums_ && slot == kLossSum && loss_ == LossKind::cross_entropy) {
    return kLabelWeightSum;
  }
  return has_label_sums_ && slot == kAccuracySum ? std::optional(kLabelCount) : std::nullopt;
}

void MetricSums::add_to(Snapshot& snapshot) const {
  snapshot.live.add("sums", all_);
  snapshot.header.has_accuracy = has_accuracy_;
  snapshot.header.own_metrics = own_metrics_;
}

void MetricSums::resume(const CheckpointHeader& header) {
  has_accuracy_ = header.has_accuracy;
  own_metrics_ = header.own_metrics;
}

}  // namespace packrun::worker
