#pragma once

#include <c10/cuda/CUDAStream.h>

#include <memory>
#include <mutex>
#include <vector>

#include "runner/worker/device/device.h"

namespace packrun::worker {

/// Streams that are handed out again and never destroyed: LibTorch keeps cached memory and a
/// cuBLAS workspace for each stream that it has seen. Its own pool has only 32, and shares them.
class StreamPool {
 public:
  explicit StreamPool(c10::DeviceIndex device) : device_(device) {}

  /// The stream goes back to the pool with the last copy of the pointer.
  std::shared_ptr<c10::cuda::CUDAStream> borrow();

 private:
  c10::DeviceIndex device_;
  std::mutex mutex_;
  std::vector<cudaStream_t> idle_;
};

/// The pools must outlive it.
std::unique_ptr<Lane> make_cuda_lane(StreamPool& lane_streams, StreamPool& branch_streams);

}  // namespace packrun::worker
