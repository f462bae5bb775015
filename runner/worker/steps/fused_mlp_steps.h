#pragma once

#include <optional>
#include <vector>

#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/steps/autograd_steps.h"

namespace packrun::worker {

struct Fusion {
  std::vector<sdk::DenseLayer> layers;
  fused_mlp::Layout layout;
  fused_mlp::Loss loss = fused_mlp::Loss::cross_entropy;
};

/// Nothing if the job cannot be fused, or would be slower.
std::optional<Fusion> find_fusion(const LoadedJob& job, const Device& device);

/// Throws SettingError if the model lists dense layers that would be fused, and they do not give
/// its output for `batch`, on the CPU.
void check_dense_layers(PluginModel& model, const DataDescription& data, const sdk::Tensors& batch);

/// Trains a chain of dense layers with one kernel for many steps. It scores as AutogradSteps does
/// and keeps the same state, so either goes on from the other's checkpoint.
class FusedMlpSteps final : public AutogradSteps {
 public:
  FusedMlpSteps(LoadedJob& job, at::Device device, const Fusion& fusion);

  StepTraits traits() const override;
  sdk::Tensors run(const Segment& segment, Lane& lane) override;
  void describe(Profile& profile) const override;

 private:
  const BatchFeed* feed_;
  std::vector<at::Tensor> gathered_;
  at::Tensor workspace_;
  fused_mlp::Training training_;
};

}  // namespace packrun::worker
