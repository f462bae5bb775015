#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace packrun::kernels {

/// Throws if a call of this thread has failed since the last check.
inline void check_launch() {
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
  }
}

}  // namespace packrun::kernels
