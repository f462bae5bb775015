// What the operator packrun::conv_stage needs of the GPU back end.
#pragma once

#include <c10/core/Device.h>

#include "runner/worker/kernels/conv_stage/stage_math.h"

namespace packrun::worker {

enum class StagePass { forward, backward };

/// On the current stream of `device`, which holds the stage's tensors.
void queue_stage(StagePass pass, const convnet::Stage& stage, c10::Device device);

}  // namespace packrun::worker
