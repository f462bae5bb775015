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
  void reset() const;

  bool wants(std::string_view metric) const;
  /// A number on the device that rises and falls with a metric that it wants.
  at::Tensor measure(std::string_view metric, const at::Tensor& tally,
                     const at::Tensor& loss_sum) const;

  /// Adds to `metrics`, which must hold the split's loss. `tally` is on the host.
  void report(const at::Tensor& tally, Metrics& metrics) const;

  /// What a checkpoint must hold.
  sdk::Tensors state() const {
    return {{"tally", tally_}, {"records", records_}, {"overlaps", overlaps_}};
  }

 private:
  /// Labels have one class at each position. Tags are several answers of yes or no.
  enum class Target { labels, tags, quantities };

  void check_metrics() const;
  [[noreturn]] void refuse_prediction(const at::Tensor& prediction) const;
  /// Returns the batch's records, in pieces of one or more columns.
  std::vector<at::Tensor> add_labels(const at::Tensor& prediction, const at::Tensor& target) const;
  /// Both are booleans with a column for each class or tag, and may have more axes after that.
  void add_overlaps(const at::Tensor& truth, const at::Tensor& guesses) const;
  void close_records() const;
  void close_overlaps() const;
  void add_quantities(const at::Tensor& prediction, const at::Tensor& target) const;

  const JobPlan* plan_;
  const PhasePlan* phase_;
  const DataDescription* data_;
  LossKind loss_;
  bool loss_is_surprise_;  ///< it is plain cross entropy
  Target target_ = Target::quantities;
  int64_t width_ = 0;      ///< how many classes, tags or quantities
  int64_t positions_ = 1;  ///< labels in a sample
  int64_t masks_ = 0;      ///< tags that have a picture each are so many; else it is `width_`
  at::Tensor units_;       ///< of several quantities that `normalize_y` has scaled
  at::Tensor tally_;
  at::Tensor records_;  ///< a row for each answer, where sums would not do
  /// By class or mask: the right guesses, and the labels plus the guesses.
  at::Tensor overlaps_;
};

}  // namespace packrun::worker
