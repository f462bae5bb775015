#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/worker/state/checkpoint.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {

/// A job's loss, accuracy and own metrics, kept on the device as float64 sums over samples. Which
/// of them it has is learnt from the first batches.
class MetricSums {
 public:
  /// `data` must outlive it.
  MetricSums(LossKind loss, const JobPlan& plan, const DataDescription& data, at::Device device);

  LossKind loss() const { return loss_; }
  /// A row for each phase, which starts with the loss and the right answers.
  const at::Tensor& all() const { return all_; }
  const at::Tensor& of(Phase phase) const { return rows_[static_cast<size_t>(phase)]; }

  /// As kernels::CrossEntropy has them. Where a row has these, they stand for the number of samples
  /// in the means of cross entropy and of accuracy.
  double* label_sums(Phase phase) const;

  void add_loss(Phase phase, const at::Tensor& mean, int64_t samples) const;
  void add_accuracy(Phase phase, const at::Tensor& is_right);
  /// The same for class labels, of which some may be ignored.
  void add_guesses(Phase phase, const at::Tensor& guesses, const at::Tensor& labels);
  /// For a kernel that adds the right answers itself.
  void expect_accuracy() { has_accuracy_ = true; }
  /// Throws SettingError for a metric that cannot be kept.
  void add_own(Phase phase, const sdk::Tensors& means, int64_t samples);

  /// Names and averages a copy of a row on the host, over `samples` samples of a split.
  void report(const double* row, int64_t samples, Split split, Metrics& metrics) const;
  /// Where a row holds a metric such as "accuracy", if the batches so far have had it.
  std::optional<int64_t> slot_of(std::string_view metric) const;

  /// The mean of that slot, in a row on the device.
  at::Tensor mean_of(const at::Tensor& row, int64_t slot, int64_t samples) const;

  void add_to(Snapshot& snapshot) const;
  void resume(const CheckpointHeader& header);

 private:
  /// Where a row holds what a slot is divided by, if not by the number of samples.
  std::optional<int64_t> divisor_of(int64_t slot) const;

  LossKind loss_;
  const DataDescription* data_;
  bool has_label_sums_;
  at::Tensor all_;
  std::array<at::Tensor, kPhases.size()> rows_;
  bool has_accuracy_ = false;
  std::vector<std::string> own_metrics_;
};

bool is_metric_name(const std::string& name);

}  // namespace packrun::worker
