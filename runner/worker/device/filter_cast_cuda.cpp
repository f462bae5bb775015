// The operator packrun::cast_filters on a GPU.
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <limits>

#include "runner/worker/device/filter_cast.h"
#include "runner/worker/kernels/filter_cast.h"

namespace packrun::worker {
namespace {

using kernels::FilterCast;

bool suits_cast_kernel(const at::Tensor& filter, bool rounds) {
  return filter.dim() == 4 && filter.numel() > 0 &&
         filter.numel() <= std::numeric_limits<int>::max() &&
         filter.size(2) * filter.size(3) <= FilterCast::kLargestWindow &&
         filter.scalar_type() == (rounds ? at::kFloat : at::kBFloat16) &&
         filter.is_contiguous(rounds ? at::MemoryFormat::Contiguous
                                     : at::MemoryFormat::ChannelsLast);
}

std::vector<at::Tensor> cast_filters_on_gpu(at::TensorList filters, bool rounds) {
  const c10::cuda::CUDAGuard on_device(filters.front().device());
  FilterCast cast{.rounds = rounds};
  std::vector<at::Tensor> results;
  for (const at::Tensor& filter : filters) {
    if (suits_cast_kernel(filter, rounds) && filter.device() == filters.front().device()) {
      const at::Tensor& result = results.emplace_back(
          at::empty_like(filter, rounds ? at::kBFloat16 : at::kFloat,
                         rounds ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous));
      cast.tensors[cast.tensor_count++] = {
          .source = filter.const_data_ptr(),
          .target = result.data_ptr(),
          .windows = static_cast<int>(filter.size(0) * filter.size(1)),
          .inputs = static_cast<int>(filter.size(1)),
          .window = static_cast<int>(filter.size(2) * filter.size(3))};
    } else {
      results.push_back(cast_filter(filter, rounds));
    }
    const bool is_last = results.size() == filters.size();
    if (cast.tensor_count == FilterCast::kMostTensors || (is_last && cast.tensor_count > 0)) {
      kernels::launch(cast, c10::cuda::getCurrentCUDAStream().stream());
      cast.tensor_count = 0;
    }
  }
  return results;
}

TORCH_LIBRARY_IMPL(packrun, CUDA, library) {
  library.impl("cast_filters", cast_filters_on_gpu);
}

}  // namespace
}  // namespace packrun::worker
