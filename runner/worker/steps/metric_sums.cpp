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
constexpr int64_t kSumCount = 32;

}  // namespace

bool is_metric_name(const std::string& name) {
  return !name.empty() && name != "loss" && std::ranges::all_of(name, [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_';
  });
}

MetricSums::MetricSums(LossKind loss, const DataDescription& data, at::Device device)
    : loss_(loss),
      data_(&data),
      all_(at::zeros({std::ssize(kPhases), kSumCount},
                     at::TensorOptions(device).dtype(at::kDouble))) {
  std::ranges::copy(all_.unbind(), rows_.begin());
}

void MetricSums::add_loss(Phase phase, const at::Tensor& mean, int64_t samples) const {
  of(phase)[kLossSum].add_(mean.detach().reshape({}), samples);
}

void MetricSums::add_accuracy(Phase phase, const at::Tensor& is_right) {
  const auto share = static_cast<double>(is_right.size(0)) / static_cast<double>(is_right.numel());
  of(phase)[kAccuracySum].add_(is_right.sum(at::kDouble), share);
  has_accuracy_ = true;
}

void MetricSums::add_own(Phase phase, const sdk::Tensors& means, int64_t samples) {
  for (const auto& [name, mean] : means) {
    auto known = std::ranges::find(own_metrics_, name);
    if (known == own_metrics_.end()) {
      known = own_metrics_.insert(known, name);
    }
    const int64_t slot = kFirstOwnSum + (known - own_metrics_.begin());
    if (!is_metric_name(name) || !mean.defined() || mean.numel() != 1 || slot >= kSumCount) {
      throw SettingError("model", c10::str("the model's metric '", name, "' cannot be used"),
                         c10::str("a model may have ", kSumCount - kFirstOwnSum,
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
  const auto put = [&](const std::string& name, double sum) {
    metrics[std::string(name_of(split)) + "_" + name] = sum / static_cast<double>(samples);
  };
  // The loss is shown in the target's own units. Loss has seen to those of several numbers.
  const std::vector<double>& units = data_->target_deviation;
  const double unit = is_scaled(loss_, *data_) && units.size() == 1 ? units[0] : 1;
  put("loss", (loss_ == LossKind::mse ? unit * unit : unit) * row[kLossSum]);
  if (has_accuracy_) {
    put("accuracy", row[kAccuracySum]);
  }
  for (int64_t own = 0; own < std::ssize(own_metrics_); ++own) {
    put(own_metrics_[own], row[kFirstOwnSum + own]);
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
