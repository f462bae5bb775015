// The `ema` setting.
#pragma once

#include <vector>

#include "runner/worker/kernels/update_rule.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/state/checkpoint.h"

namespace packrun::worker {

/// Moving averages of a model's trained parameters and float32 buffers, as timm's ModelEmaV3 keeps
/// them. kernels::Update moves them.
class WeightAverage {
 public:
  /// `places` has the flat tensor in which an optimizer keeps the average of each trained
  /// parameter. If it is empty, they are kept here, as the buffers' are.
  WeightAverage(const PluginModel& model, const std::vector<at::Tensor>& places);

  /// For the averages that are kept here.
  std::vector<kernels::TensorUpdate> updates() const;

  /// They start again from the weights.
  void reset();
  /// Has the model hold the averages, or else its own values again. It exchanges the numbers, so
  /// graphs and views stay valid.
  void stand_in(bool is_wanted);
  void add_to(Snapshot& snapshot) const;

 private:
  std::vector<at::Tensor> weights_;  ///< flat, in the order of memory
  std::vector<at::Tensor> averages_;
  size_t first_kept_;
  at::Tensor stands_in_;  ///< on the host, and a tensor so that checkpoints hold it
};

}  // namespace packrun::worker
