// Training a chain of dense layers with the fused kernel, in place of LibTorch's operators.
#pragma once

#include <optional>
#include <vector>

#include "runner/worker/data/batch_feed.h"
#include "runner/worker/device/device.h"
#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/steps/optimizer.h"

namespace packrun::worker {

struct Fusion {
  std::vector<sdk::DenseLayer> layers;
  fused_mlp::Layout layout;
  fused_mlp::Loss loss = fused_mlp::Loss::cross_entropy;
};

/// Nothing if the job cannot be fused, or would be slower. The answer follows from the job's
/// settings and the device's model.
std::optional<Fusion> find_fusion(const JobPlan& plan, const DataDescription& data,
                                  const PluginModel& model, const Device& device);

/// Has a training job score in large batches if its model is only dense layers, whose results
/// cannot depend on a batch's other samples.
void widen_scoring(JobPlan& plan, const PluginModel& model);

/// Throws SettingError if the model lists dense layers that would be fused, and they do not give
/// its output for `batch`, on the CPU.
void check_dense_layers(PluginModel& model, const DataDescription& data, const sdk::Tensors& batch);

class FusedSteps {
 public:
  /// All that it is given must outlive it.
  FusedSteps(const Fusion& fusion, const JobPlan& plan, const BatchFeed& feed,
             const Optimizer& optimizer, const at::Tensor& sums);

  /// Queues the feed's next batches, and moves it on.
  void run(int batches, int64_t rows, const kernels::Kernels& kernels);

 private:
  const BatchFeed* feed_;
  std::vector<at::Tensor> gathered_;
  at::Tensor workspace_;
  fused_mlp::Training training_;
};

}  // namespace packrun::worker
