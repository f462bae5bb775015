#pragma once

#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// For a model that is only `layers`, with a kernel for each in each direction. The loss and the
/// optimizer are the usual ones. Null if LibTorch's kernels would be as fast.
std::unique_ptr<Steps> make_layer_steps(LoadedJob& job, const Device& device,
                                        std::vector<sdk::DenseLayer> layers);

}  // namespace packrun::worker
