#pragma once

#include <packrun/basic_model.h>

#include "plugins/models/exported/operand.h"

namespace packrun::exported {

/// Empty unless all that the program does is to flatten its input and pass it through these.
/// `stored` holds the job's tensors.
std::vector<sdk::DenseLayer> find_dense_layers(const Program& program, const Frame& stored);

}  // namespace packrun::exported
