// Takes over aten::scaled_dot_product_attention on a GPU, for short sequences in bfloat16. It goes
// through the two operators that LibTorch leaves to others, whose derivative it already knows.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scaled_dot_product_attention_compositeimplicitautograd_dispatch.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "runner/worker/kernels/layers/layer.h"
#include "runner/worker/kernels/operators/attention.h"

namespace packrun::worker {
namespace {

using at::Tensor;
using kernels::Attention;

bool suits_mask(const Tensor& mask, const Tensor& query, const Tensor& key) {
  return !at::isTensorSubclassLike(mask) && !mask.requires_grad() && mask.dim() >= 2 &&
         mask.device() == query.device() && mask.layout() == at::kStrided &&
         (mask.scalar_type() == at::kBool || mask.scalar_type() == at::kBFloat16) &&
         at::is_expandable_to(mask.sizes(),
                              {query.size(0), query.size(1), query.size(2), key.size(2)});
}

bool has_attention_kernels(at::Device gpu) {
  const c10::cuda::CUDAGuard on_device(gpu);
  static const bool has_them = layers::gpu_has_kernels();  // which need the same tensor cores
  return has_them;
}

bool suits_attention_kernel(const Tensor& query, const Tensor& key, const Tensor& value) {
  const auto suits = [&](const Tensor& each) {
    return !at::isTensorSubclassLike(each) && each.is_cuda() &&
           each.scalar_type() == at::kBFloat16 && each.device() == query.device() &&
           each.dim() == 4 && each.numel() > 0 && each.numel() <= std::numeric_limits<int>::max() &&
           each.stride(3) == 1 && each.size(2) <= Attention::kMostPositions &&
           each.size(0) == query.size(0) && each.size(1) == query.size(1) &&
           each.size(3) == query.size(3);
  };
  // A model that chooses its own kernel, as for a second derivative, gets that one.
  const at::Context& context = at::globalContext();
  return suits(query) && suits(key) && suits(value) && key.size(2) == value.size(2) &&
         query.size(3) <= Attention::kWidestHead && query.size(3) % Attention::kAlignment == 0 &&
         context.userEnabledFlashSDP() && context.userEnabledMemEfficientSDP() &&
         has_attention_kernels(query.device());
}

Tensor choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const std::optional<Tensor>& mask, double dropout, bool is_causal,
                        std::optional<double> scale, bool has_groups) {
  if (suits_attention_kernel(query, key, value) && dropout >= 0 && dropout < 1 &&
      (!mask || (mask->defined() && !is_causal && suits_mask(*mask, query, key)))) {
    // PyTorch keeps a copy of such a mask for going back, so a model is free to change its own.
    const bool copies_mask =
        mask && mask->scalar_type() == at::kBool && at::GradMode::is_enabled() &&
        (query.requires_grad() || key.requires_grad() || value.requires_grad());
    return std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
        query, key, value, copies_mask ? mask->clone() : mask, dropout, is_causal,
        /*return_debug_mask=*/false, scale));
  }
  return at::compositeimplicitautograd::scaled_dot_product_attention(
      query, key, value, mask, dropout, is_causal, scale, has_groups);
}

Tensor with_aligned_rows(const Tensor& tensor) {
  const auto is_aligned = [](int64_t numbers) { return numbers % Attention::kAlignment == 0; };
  const auto address = reinterpret_cast<intptr_t>(tensor.const_data_ptr());
  return tensor.stride(3) == 1 && is_aligned(address / tensor.element_size()) &&
                 std::ranges::all_of(tensor.strides().slice(0, 3), is_aligned)
             ? tensor
             : tensor.clone(at::MemoryFormat::Contiguous);
}

Attention::Tensor described(const Tensor& tensor) {
  // A frozen tensor may be shared by jobs, and a pointer for writing would copy it.
  return {const_cast<void*>(tensor.const_data_ptr()),  // NOLINT(*-const-cast)
          tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

/// In the input's order of axes if that leaves its rows whole.
Tensor empty_rows_like(const Tensor& input) {
  const Tensor like = at::empty_like(input);
  return like.stride(3) == 1 ? like : at::empty(input.sizes(), input.options());
}

/// Completes `attention`, which has the tensors that it writes, and queues it.
void queue_attention(Attention attention, const std::array<Tensor, 3>& inputs, const Tensor& mask,
                     const Tensor& seed, double dropout, bool is_causal,
                     std::optional<double> scale) {
  const Tensor query = with_aligned_rows(inputs[0]);
  const Tensor key = with_aligned_rows(inputs[1]);
  const Tensor value = with_aligned_rows(inputs[2]);
  attention.samples = static_cast<int>(query.size(0));
  attention.heads = static_cast<int>(query.size(1));
  attention.queries = static_cast<int>(query.size(2));
  attention.keys = static_cast<int>(key.size(2));
  attention.width = static_cast<int>(query.size(3));
  attention.scale = static_cast<float>(scale.value_or(1 / std::sqrt(attention.width)));
  attention.is_causal = is_causal;
  attention.query = described(query);
  attention.key = described(key);
  attention.value = described(value);
  if (mask.defined()) {
    attention.mask = described(
        mask.expand({attention.samples, attention.heads, attention.queries, attention.keys}));
    attention.mask_is_bool = mask.scalar_type() == at::kBool;
  }
  if (dropout > 0) {
    attention.dropout = fused_mlp::Dropout::of(dropout);
    attention.seed = seed.const_data_ptr<int64_t>();
  }
  kernels::launch(attention, c10::cuda::getCurrentCUDAStream().stream());
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> attend(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
    double dropout, bool is_causal, bool /*return_debug_mask*/, std::optional<double> scale) {
  const c10::cuda::CUDAGuard on_device(query.device());
  // Models view the output, so it is laid out as PyTorch's kernel for that case would have it.
  const Tensor output =
      mask ? at::empty(query.transpose(1, 2).sizes(), query.options()).transpose(1, 2)
           : empty_rows_like(query);
  const Tensor seed =
      dropout > 0 ? at::empty({}, query.options().dtype(at::kLong)).random_() : Tensor();
  queue_attention({.output = described(output)}, {query, key, value}, mask.value_or(Tensor()), seed,
                  dropout, is_causal, scale);
  return {output, {}, {}, {}, query.size(2), key.size(2), seed, {}, {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attention_gradients(
    const Tensor& output_gradient, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& mask, std::array<bool, 4> /*wanted*/, const Tensor& /*output*/,
    const Tensor& /*logsumexp*/, const Tensor& /*query_starts*/, const Tensor& /*key_starts*/,
    int64_t /*queries*/, int64_t /*keys*/, double dropout, bool is_causal, const Tensor& seed,
    const Tensor& /*offset*/, std::optional<double> scale) {
  if (!output_gradient.defined()) {
    return {};
  }
  const c10::cuda::CUDAGuard on_device(query.device());
  const Tensor gradient = with_aligned_rows(output_gradient);
  const std::array results{empty_rows_like(query), empty_rows_like(key), empty_rows_like(value)};
  queue_attention({.output = described(gradient),
                   .query_gradient = described(results[0]),
                   .key_gradient = described(results[1]),
                   .value_gradient = described(results[2])},
                  {query, key, value}, mask, seed, dropout, is_causal, scale);
  return {results[0], results[1], results[2], {}};
}

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("scaled_dot_product_attention", choose_attention);
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("_scaled_dot_product_fused_attention_overrideable", attend);
  library.impl("_scaled_dot_product_fused_attention_overrideable_backward", attention_gradients);
}

}  // namespace
}  // namespace packrun::worker
