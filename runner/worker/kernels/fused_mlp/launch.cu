#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <algorithm>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/fused_mlp/steps.h"
#include "runner/worker/kernels/kernels.h"

#pragma nv_diag_suppress 177  // Before sm_80 the kernel is empty, and its parts are unused.

namespace packrun::fused_mlp {
namespace {

static_assert(sizeof(Training) <= 4096, "a kernel's arguments");

/// A launch is one team. Its blocks wait for each other, so it is cooperative: all run at once.
/// Clusters would do too, but leave a tenth of an H100 unused.
struct GridTeam {
  static constexpr int kRowThreads = 16;

  __device__ int block() const { return blockIdx.x; }
  __device__ int thread() const { return threadIdx.x; }
  __device__ int threads() const { return kThreads; }
  __device__ void sync() const { __syncthreads(); }
  __device__ void meet() const { gridDim.x == 1 ? sync() : cooperative_groups::this_grid().sync(); }

  template <typename Number>
  __device__ static Number of_neighbour(Number own, int distance) {
    return __shfl_xor_sync(0xffffU << (threadIdx.x & kRowThreads), own, distance);
  }

  __device__ void fetch(Quad& shared, const Quad& global) const {
    __pipeline_memcpy_async(&shared, &global, sizeof(Quad));
  }

  __device__ void fetched() const {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    sync();
  }
};

template <Kernel Kind>
__global__ void __launch_bounds__(kThreads, 1)
    fused_steps_kernel(const __grid_constant__ Training training) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ Quad shared[];
  Steps<GridTeam, Kind>(training, {}, shared->at).run();
#else
  __trap();
#endif
}

using Function = void (*)(Training);

Function function_of(Kernel kernel) {
  Function function = nullptr;
  with_kernel(kernel, [&](auto kind) { function = fused_steps_kernel<decltype(kind)::value>; });
  return function;
}

Limits prepare_kernel() {
  constexpr int kMostBlocks = 32;
  int device = 0;
  int cooperates = 0;
  Limits limits;
  cudaFuncAttributes compiled{};
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&limits.multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaDeviceGetAttribute(&limits.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  cudaDeviceGetAttribute(&cooperates, cudaDevAttrCooperativeLaunch, device);
  for (const Kernel kernel : kKernels) {
    cudaFuncSetAttribute(function_of(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                         limits.shared_bytes);
  }
  cudaFuncGetAttributes(&compiled, function_of(Kernel::plain));
  kernels::check_launch();
  if (compiled.ptxVersion >= 80) {
    limits.most_blocks = cooperates != 0 ? std::min(limits.multiprocessors, kMostBlocks) : 1;
  }
  return limits;
}

}  // namespace

const Limits& gpu_limits() {
  static const Limits limits = prepare_kernel();
  return limits;
}

}  // namespace packrun::fused_mlp

void packrun::kernels::CudaKernels::run(const fused_mlp::Training& training) const {
  cudaLaunchAttribute cooperative{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = training.layout.blocks > 1 ? 1 : 0;
  const cudaLaunchConfig_t config{static_cast<unsigned>(training.layout.blocks),
                                  fused_mlp::kThreads,
                                  training.layout.shared_floats * sizeof(float),
                                  static_cast<cudaStream_t>(stream_),
                                  &cooperative,
                                  1};
  cudaLaunchKernelEx(&config, fused_mlp::function_of(training.layout.kernel), training);
  check_launch();
}
