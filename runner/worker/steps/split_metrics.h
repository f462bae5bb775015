// The `metrics` setting.
#pragma once

#include <packrun/tensors.h>

#include "runner/worker/steps/loss.h"

namespace packrun::worker {

/// Works out metrics over the whole of a scored split, on the device.
class SplitMetrics {
 public:
  /// Whether a phase has any to work out.
  static bool is_needed(const JobPlan& plan, Phase phase, const DataDescription& data);

  /// The references must outlive it. Throws SettingError for a metric that does not suit the
  /// target.
  SplitMetrics(const JobPlan& plan, Phase phase, const DataDescription& data, LossKind loss,
               at::Device device);

  /// The batch is `offset` after `*position`, which is on the device. It can be captured. Throws
  /// SettingError if the outputs hold no prediction of the target.
  void add_batch(const sdk::Tensors& outputs, const sdk::Tensors& batch, const int64_t* position,
                 int offset, const kernels::Kernels& kernels) const;

  /// Ends a pass over the split. Returns a copy of its tally, on the device.
  at::Tensor close() const;
  void reset() const { tally_.zero_(); }

  bool wants(std::string_view metric) const;
  /// A number on the device that rises and falls with a metric that it wants.
  at::Tensor measure(std::string_view metric, const at::Tensor& tally,
                     const at::Tensor& loss_sum) const;

  /// Adds to `metrics`, which must hold the split's loss. `tally` is on the host.
  void report(const at::Tensor& tally, Metrics& metrics) const;

  /// What a checkpoint must hold.
  sdk::Tensors state() const { return {{"tally", tally_}, {"records", records_}}; }

 private:
  /// Labels have one class at each position. Tags are several answers of yes or no.
  enum class Target { labels, tags, quantities };

  void check_metrics() const;
  [[noreturn]] void refuse_prediction(const at::Tensor& prediction) const;
  /// Returns the batch's records, in pieces of one or more columns.
  std::vector<at::Tensor> add_labels(const at::Tensor& prediction, const at::Tensor& target) const;
  void add_quantities(const at::Tensor& prediction, const at::Tensor& target) const;

  const std::vector<std::string>* metrics_;
  const PhasePlan* phase_;
  const DataDescription* data_;
  LossKind loss_;
  Target target_ = Target::quantities;
  int64_t width_ = 0;      ///< how many classes, tags or quantities
  int64_t positions_ = 1;  ///< labels in a sample
  at::Tensor units_;       ///< of several quantities that `normalize_y` has scaled
  at::Tensor tally_;
  at::Tensor records_;  ///< a row for each answer, where sums would not do
};

}  // namespace packrun::worker
