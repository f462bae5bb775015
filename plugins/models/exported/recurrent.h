// What torch.nn's recurrent layers do for cuDNN outside their graph.
#pragma once

#include "plugins/models/exported/plan.h"

namespace packrun::exported {

/// Moves the weights of each recurrent layer into one block, which cuDNN would otherwise copy
/// them to in every call. `frame` holds the stored tensors. Does nothing without cuDNN.
void flatten_recurrent_weights(const Plan& plan, const Frame& frame);

}  // namespace packrun::exported
