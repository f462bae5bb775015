// Takes over aten::linear on a GPU, within a QuickLinearScope. For a small float32 batch with a
// bias, cuBLAS often picks a chain of four slow kernels: 18 µs on an H100, where a product and an
// addition take 8.
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/linear_compositeimplicitautograd_dispatch.h>
#include <torch/library.h>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {
namespace {

// Outside these, its choice is as good or better.
constexpr int64_t kLeastRows = 17;
constexpr int64_t kMostRows = 256;

at::Tensor quicker_linear(const at::Tensor& input, const at::Tensor& weight,
                          const std::optional<at::Tensor>& bias) {
  const bool is_small = input.dim() == 2 && weight.dim() == 2 && input.size(0) >= kLeastRows &&
                        input.size(0) <= kMostRows;
  if (is_small && QuickLinearScope::is_open() && bias && bias->defined() && bias->dim() == 1 &&
      input.scalar_type() == at::kFloat && !at::globalContext().allowTF32CuBLAS()) {
    return input.mm(weight.t()).add_(*bias);
  }
  return at::compositeimplicitautograd::linear(input, weight, bias);
}

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("linear", quicker_linear);
}

}  // namespace
}  // namespace packrun::worker
