// The operator packrun::cast_filters. It changes the type and the layout of convolutions' filters
// at once, where autocast, cuDNN and the optimizer would take five kernels for each.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace packrun::worker {

/// If it `rounds`, to channels-last bfloat16, and otherwise to contiguous float32. Each way is the
/// other's derivative.
std::vector<at::Tensor> cast_filters(at::TensorList filters, bool rounds);

/// The same for one, by ATen's operators.
at::Tensor cast_filter(const at::Tensor& filter, bool rounds);

}  // namespace packrun::worker
