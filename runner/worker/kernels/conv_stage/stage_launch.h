#pragma once

#include "runner/worker/kernels/conv_stage/stage_math.h"

namespace packrun::convnet {

// For kernels of 3 or 5, on a cudaStream_t. Each returns a cudaError_t.

int launch_forward(const Stage& stage, void* stream);
int launch_backward(const Stage& stage, void* stream);

}  // namespace packrun::convnet
