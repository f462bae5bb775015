// CMake picks stage_cuda.cpp or stage_cpu.cpp.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace packrun::convnet {

/// `relu(max_pool2d(conv2d(x, weight, bias, 1, padding), 2))`, where the plugin's own kernels are
/// faster than LibTorch's operators.
std::optional<at::Tensor> fused_stage(const at::Tensor& x, const at::Tensor& weight,
                                      const at::Tensor& bias, int64_t padding);

}  // namespace packrun::convnet
