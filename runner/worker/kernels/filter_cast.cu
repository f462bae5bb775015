#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/filter_cast.h"

namespace packrun::kernels {
namespace {

constexpr int kCastThreads = 256;

/// Where it can, as many for each thread.
__host__ __device__ int windows_per_block(int window) {
  const int fitting = FilterCast::kLargestWindow / window;
  return fitting < kCastThreads ? fitting : fitting / kCastThreads * kCastThreads;
}

/// Windows pass through shared memory, so that a warp reads and writes neighbours in both layouts.
template <bool Rounds>
__global__ void filter_cast_kernel(const __grid_constant__ FilterCast cast) {
  __shared__ __nv_bfloat16 tile[FilterCast::kLargestWindow];
  int index = 0;
  while (blockIdx.x >= cast.tensors[index].end_block) {
    ++index;
  }
  const auto [source, target, windows, inputs, window, end_block] = cast.tensors[index];
  const int block = blockIdx.x - (index == 0 ? 0 : cast.tensors[index - 1].end_block);
  const int first = block * windows_per_block(window);
  const int count = min(windows_per_block(window), windows - first);
  if (Rounds) {
#pragma unroll 8
    for (int i = threadIdx.x; i < count * window; i += kCastThreads) {
      tile[i] = __float2bfloat16(__ldg(static_cast<const float*>(source) + first * window + i));
    }
    __syncthreads();
  }
  for (int own = threadIdx.x; own < count; own += kCastThreads) {
    const int input = (first + own) % inputs;
    const int start = (first + own - input) * window + input;
#pragma unroll 9
    for (int place = 0; place < window; ++place) {
      const int spread = start + place * inputs;
      if (Rounds) {
        static_cast<__nv_bfloat16*>(target)[spread] = tile[own * window + place];
      } else {
        tile[own * window + place] = __ldg(static_cast<const __nv_bfloat16*>(source) + spread);
      }
    }
  }
  if (!Rounds) {
    __syncthreads();
    for (int i = threadIdx.x; i < count * window; i += kCastThreads) {
      static_cast<float*>(target)[first * window + i] = __bfloat162float(tile[i]);
    }
  }
}

}  // namespace

void launch(FilterCast cast, void* stream) {
  int blocks = 0;
  for (int index = 0; index < cast.tensor_count; ++index) {
    FilterCast::Tensor& tensor = cast.tensors[index];
    blocks += (tensor.windows - 1) / windows_per_block(tensor.window) + 1;
    tensor.end_block = blocks;
  }
  const auto kernel = cast.rounds ? filter_cast_kernel<true> : filter_cast_kernel<false>;
  kernel<<<blocks, kCastThreads, 0, static_cast<cudaStream_t>(stream)>>>(cast);
  check_launch();
}

}  // namespace packrun::kernels
