#include <cuda_runtime.h>

#include <algorithm>

#include "runner/worker/kernels/conv_stage/stage_launch.h"

namespace packrun::convnet {
namespace {

extern __shared__ Winner shared[];

template <int Kernel>
__global__ void __launch_bounds__(kStageThreads) stage_forward_kernel(const Stage stage) {
  auto* const image = reinterpret_cast<float*>(shared);
  load_image(stage, blockIdx.x, image, threadIdx.x, kStageThreads);
  __syncthreads();
  forward<Kernel>(stage, blockIdx.x, image, blockIdx.y * kStageThreads + threadIdx.x,
                  gridDim.y * kStageThreads);
}

/// A sample's first block is for the weights, and any others are for the input.
template <int Kernel>
__global__ void __launch_bounds__(kStageThreads) stage_backward_kernel(const Stage stage) {
  auto* const image = reinterpret_cast<float*>(shared);
  auto* const winners = reinterpret_cast<Winner*>(image + stage.shape.image_floats());
  load_winners(stage, blockIdx.x, winners, threadIdx.x, kStageThreads);
  if (blockIdx.y == 0) {
    load_image(stage, blockIdx.x, image, threadIdx.x, kStageThreads);
    __syncthreads();
    weight_gradients<Kernel>(stage, blockIdx.x, image, winners, threadIdx.x, kStageThreads);
  } else {
    __syncthreads();
    input_gradients<Kernel>(stage, blockIdx.x, winners,
                            (blockIdx.y - 1) * kStageThreads + threadIdx.x,
                            (gridDim.y - 1) * kStageThreads);
  }
}

/// Each block loads the whole sample, so more than a few would mostly load.
unsigned blocks_for(int items) {
  constexpr int kMostBlocks = 3;
  return std::min((items + kStageThreads - 1) / kStageThreads, kMostBlocks);
}

}  // namespace

int launch_forward(const Stage& stage, void* stream) {
  const StageShape& shape = stage.shape;
  const auto kernel = shape.kernel == 3 ? stage_forward_kernel<3> : stage_forward_kernel<5>;
  const dim3 grid(stage.samples, blocks_for(shape.forward_items()));
  kernel<<<grid, kStageThreads, shape.forward_bytes(), static_cast<cudaStream_t>(stream)>>>(stage);
  return cudaGetLastError();
}

int launch_backward(const Stage& stage, void* stream) {
  const StageShape& shape = stage.shape;
  const auto kernel = shape.kernel == 3 ? stage_backward_kernel<3> : stage_backward_kernel<5>;
  const dim3 grid(stage.samples,
                  1 + (stage.input_gradient != nullptr ? blocks_for(shape.input_items()) : 0));
  kernel<<<grid, kStageThreads, shape.backward_bytes(), static_cast<cudaStream_t>(stream)>>>(stage);
  return cudaGetLastError();
}

}  // namespace packrun::convnet
