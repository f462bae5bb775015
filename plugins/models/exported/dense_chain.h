// Recognises a program that is a plain multilayer perceptron, which packrun can train fused.
#pragma once

#include <string>
#include <vector>

#include "plugins/models/exported/program.h"

namespace packrun::exported {

struct DenseSlots {
  Slot weight{};
  Slot bias{};
  std::string activation;  ///< as sdk::DenseLayer has it
};

/// Empty unless all that the program does is to flatten its input and pass it through these.
std::vector<DenseSlots> find_dense_chain(const Program& program);

}  // namespace packrun::exported
