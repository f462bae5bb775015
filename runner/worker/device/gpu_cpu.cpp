// Stands in for gpu_cuda.cpp in a build without CUDA.
#include "runner/protocol/messages.h"
#include "runner/worker/device/conv_stage.h"
#include "runner/worker/device/device.h"

namespace packrun::worker {

constexpr const char* kNoCuda = "this packrun was built without CUDA";

std::unique_ptr<Device> open_gpu(int /*index*/) {
  throw std::runtime_error(kNoCuda);
}

void queue_stage(StagePass /*pass*/, const convnet::Stage& /*stage*/, c10::Device /*device*/) {
  throw std::runtime_error(kNoCuda);
}

void wake_gpus(bool /*may_claim*/) {}

void find_gpus(HostDescription& host) {
  host.why_no_gpu = kNoCuda;
}

}  // namespace packrun::worker
