#pragma once

#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// Steps that train a chain of dense layers with one kernel for many steps; null if the job cannot
/// be fused, or would be slower. They score as AutogradSteps do and keep the same state, so either
/// goes on from the other's checkpoint.
std::unique_ptr<Steps> make_fused_mlp_steps(LoadedJob& job, const Device& device);

}  // namespace packrun::worker
