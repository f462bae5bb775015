#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "runner/worker/device/conv_stage.h"
#include "runner/worker/kernels/conv_stage/stage_launch.h"

namespace packrun::worker {

void queue_stage(StagePass pass, const convnet::Stage& stage, c10::Device device) {
  const c10::cuda::CUDAGuard on_device(device);
  const auto launch =
      pass == StagePass::forward ? convnet::launch_forward : convnet::launch_backward;
  const auto status =
      static_cast<cudaError_t>(launch(stage, c10::cuda::getCurrentCUDAStream().stream()));
  C10_CUDA_CHECK(status);
}

}  // namespace packrun::worker
