// Takes over sums of columns, layer norm and the cast from bfloat16 on a GPU. This lies below
// autograd, so everything that is built on those operators goes on as before.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/layer_norm.h>
#include <ATen/ops/_to_copy_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_layer_norm_backward_cuda_dispatch.h>
#include <ATen/ops/native_layer_norm_cuda_dispatch.h>
#include <ATen/ops/sum_cuda_dispatch.h>
#include <c10/cuda/CUDAGuard.h>

#include "runner/worker/device/operator_replacement.h"
#include "runner/worker/kernels/operators/rows.h"

namespace packrun::worker {
namespace {

using at::Tensor;
using kernels::kRowAlignment;
using kernels::LayerNorm;

constexpr int64_t kLeastQuickerRows = 256;  // with fewer, a launch takes longer than the work
constexpr int64_t kLeastSummedColumns = 16;
constexpr int64_t kMostSummedColumns = 1 << 24;

void* current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

bool is_aligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<intptr_t>(tensor.const_data_ptr());
  return address % (kRowAlignment * tensor.element_size()) == 0;
}

/// A copy where needed, so that no choice of kernel depends on an address.
Tensor aligned(const Tensor& tensor) {
  return !tensor.defined() || is_aligned(tensor) ? tensor : tensor.clone();
}

Tensor sum_over(const Tensor& input, at::OptionalIntArrayRef axes, bool keeps_axes,
                std::optional<at::ScalarType> type) {
  const at::ScalarType own = input.scalar_type();
  bool suits = (own == at::kFloat || own == at::kBFloat16) && type.value_or(own) == own && axes &&
               !axes->empty() && input.dim() >= 2 && input.is_non_overlapping_and_dense() &&
               !input.has_names();
  // The axes that stay must be the innermost in memory, as for the gradient of a bias.
  const auto is_summed = suits ? at::dim_list_to_bitset(axes, input.dim()) : 0;
  at::DimVector shape;
  int64_t columns = 1;
  for (int64_t axis = input.dim() - 1; suits && axis >= 0; --axis) {
    if (!is_summed[axis]) {
      suits = input.size(axis) == 1 || input.stride(axis) == columns;
      columns *= input.size(axis);
      shape.insert(shape.begin(), input.size(axis));
    } else if (keeps_axes) {
      shape.insert(shape.begin(), 1);
    }
  }
  if (!suits || columns < kLeastSummedColumns || columns > kMostSummedColumns ||
      columns % kRowAlignment != 0 || input.numel() < kLeastQuickerRows * columns) {
    return at::cuda::sum(input, axes, keeps_axes, type);
  }
  const c10::cuda::CUDAGuard on_device(input.device());
  const Tensor matrix = aligned(input);
  Tensor result = at::empty(shape, input.options());
  kernels::ColumnSums sums{.matrix = matrix.const_data_ptr(),
                           .rows = input.numel() / columns,
                           .columns = static_cast<int>(columns),
                           .is_bfloat16 = own == at::kBFloat16,
                           .sums = result.data_ptr()};
  const Tensor parts = at::empty({sums.part_count(), columns}, input.options().dtype(at::kFloat));
  sums.parts = parts.data_ptr<float>();
  kernels::launch(sums, current_stream());
  return result;
}

/// Holds the tensors that `norm` reads.
class NormCall {
 public:
  NormCall(const Tensor& input, at::IntArrayRef shape, const std::optional<Tensor>& weight,
           const std::optional<Tensor>& bias)
      : input_(input), weight_(weight.value_or(Tensor())), bias_(bias.value_or(Tensor())) {
    std::tie(norm.rows, width_) =
        at::native::_check_layer_norm_inputs(input, shape, weight_, bias_);
  }

  bool suits() const {
    return norm.rows >= kLeastQuickerRows && width_ > 0 && width_ <= LayerNorm::kWidest &&
           width_ % kRowAlignment == 0 && is_float(input_) && is_float(weight_) && is_float(bias_);
  }

  bool is_float(const Tensor& tensor) const {
    return !tensor.defined() ||
           (tensor.scalar_type() == at::kFloat && tensor.device() == input_.device());
  }

  void describe_inputs() {
    norm.width = static_cast<int>(width_);
    norm.input = read(input_);
    norm.weight = read(weight_);
    norm.bias = read(bias_);
  }

  /// It is never written through.
  float* read(const Tensor& tensor) {
    if (!tensor.defined()) {
      return nullptr;
    }
    const Tensor& rows = held_.emplace_back(aligned(tensor.contiguous()));
    return const_cast<float*>(rows.const_data_ptr<float>());  // NOLINT(*-const-cast)
  }

  Tensor make(at::IntArrayRef shape, float*& pointer) const {
    Tensor tensor = at::empty(shape, input_.options());
    pointer = tensor.data_ptr<float>();
    return tensor;
  }

  LayerNorm norm;

 private:
  Tensor input_;
  Tensor weight_;
  Tensor bias_;
  int64_t width_ = 0;
  std::vector<Tensor> held_;
};

std::tuple<Tensor, Tensor, Tensor> normalize(const Tensor& input, at::IntArrayRef shape,
                                             const std::optional<Tensor>& weight,
                                             const std::optional<Tensor>& bias, double epsilon) {
  NormCall call(input, shape, weight, bias);
  if (!call.suits()) {
    return at::cuda::native_layer_norm(input, shape, weight, bias, epsilon);
  }
  const c10::cuda::CUDAGuard on_device(input.device());
  LayerNorm& norm = call.norm;
  call.describe_inputs();
  norm.epsilon = static_cast<float>(epsilon);
  at::DimVector per_row(input.sizes());
  std::fill(per_row.end() - std::ssize(shape), per_row.end(), 1);
  std::tuple results{call.make(input.sizes(), norm.output), call.make(per_row, norm.means),
                     call.make(per_row, norm.inverse_deviations)};
  kernels::launch_forward(norm, current_stream());
  return results;
}

std::tuple<Tensor, Tensor, Tensor> norm_gradients(const Tensor& gradient, const Tensor& input,
                                                  at::IntArrayRef shape, const Tensor& means,
                                                  const Tensor& inverse_deviations,
                                                  const std::optional<Tensor>& weight,
                                                  const std::optional<Tensor>& bias,
                                                  std::array<bool, 3> is_wanted) {
  NormCall call(input, shape, weight, bias);
  if (!call.suits() || !call.is_float(gradient) || gradient.sizes() != input.sizes()) {
    return at::cuda::native_layer_norm_backward(gradient, input, shape, means, inverse_deviations,
                                                weight, bias, is_wanted);
  }
  const c10::cuda::CUDAGuard on_device(input.device());
  LayerNorm& norm = call.norm;
  call.describe_inputs();
  norm.output = call.read(gradient);
  norm.means = call.read(means);
  norm.inverse_deviations = call.read(inverse_deviations);
  const Tensor parts = is_wanted[1] || is_wanted[2]
                           ? call.make({2, norm.part_count(), norm.width}, norm.parts)
                           : Tensor();
  std::tuple results{is_wanted[0] ? call.make(input.sizes(), norm.input_gradient) : Tensor(),
                     is_wanted[1] ? call.make(shape, norm.weight_gradient) : Tensor(),
                     is_wanted[2] ? call.make(shape, norm.bias_gradient) : Tensor()};
  kernels::launch_backward(norm, current_stream());
  return results;
}

Tensor copy_as(const Tensor& input, std::optional<at::ScalarType> type,
               std::optional<at::Layout> layout, std::optional<at::Device> device,
               std::optional<bool> is_pinned, bool does_not_block,
               std::optional<at::MemoryFormat> format) {
  if (input.scalar_type() != at::kBFloat16 || type != at::kFloat || !input.is_cuda() ||
      device.value_or(input.device()) != input.device() || is_pinned.value_or(false) ||
      layout.value_or(at::kStrided) != at::kStrided ||
      format.value_or(at::MemoryFormat::Preserve) != at::MemoryFormat::Preserve ||
      !input.is_non_overlapping_and_dense() || input.is_neg() || input._is_zerotensor() ||
      input.numel() == 0 || input.numel() % kRowAlignment != 0 || !is_aligned(input)) {
    return at::compositeexplicitautograd::_to_copy(input, type, layout, device, is_pinned,
                                                   does_not_block, format);
  }
  const c10::cuda::CUDAGuard on_device(input.device());
  Tensor result = at::empty_like(input, at::kFloat);
  kernels::widen(input.const_data_ptr(), result.data_ptr<float>(), input.numel(), current_stream());
  return result;
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  replace_operator(library, "sum.dim_IntList", sum_over);
  replace_operator(library, "native_layer_norm", normalize);
  replace_operator(library, "native_layer_norm_backward", norm_gradients);
  library.impl("_to_copy", copy_as);
}

}  // namespace
}  // namespace packrun::worker
