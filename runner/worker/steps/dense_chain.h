// Whether the dense layers that a model lists are ones that the fused kernel can take.
#pragma once

#include <optional>
#include <vector>

#include "runner/worker/kernels/fused_mlp/layout.h"
#include "runner/worker/kernels/fused_mlp/pointwise.h"
#include "runner/worker/plugin_host/plugin_model.h"

namespace packrun::worker {

// Empty for one that the kernel lacks.
std::optional<fused_mlp::Activation> activation_of(const sdk::DenseLayer& layer);
std::optional<fused_mlp::Norm> norm_of(const sdk::DenseLayer& layer);

/// The width of the input and of each layer's output; empty unless the kernel can take the layers.
std::vector<int64_t> widths_of(const std::vector<sdk::DenseLayer>& layers, const PluginModel& model,
                               const DataDescription& data);

/// Throws SettingError if the model lists dense layers that would be fused, and they do not give
/// its output and running statistics for `batch`, on the CPU.
void check_dense_layers(PluginModel& model, const DataDescription& data, const sdk::Tensors& batch);

}  // namespace packrun::worker
