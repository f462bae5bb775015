// A program with its operators looked up and its constants made: all that a step has left to do
// is to call the dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "plugins/models/exported/numbers.h"
#include "plugins/models/exported/operand.h"
#include "plugins/pytorch/modes.h"

namespace packrun::exported {

struct Step {
  std::string name;
  /// With neither of these, the result is the first operand.
  std::optional<c10::OperatorHandle> op;
  const NumberFunction* function = nullptr;
  std::vector<Operand> operands;  ///< for an operator, one for each argument of its schema
  std::vector<Result> results;
  Context context;
  std::vector<Slot> released;  ///< the slots that no later step needs

  /// The operand for an operator's argument; null if it has none of that name.
  const Operand* operand(std::string_view argument) const;
};

struct Plan {
  std::vector<Step> steps;
  std::set<Slot> written;  ///< the inputs, stored tensors and new values that steps change in place
  pytorch::ModeSigns signs;
};

enum class Mode { as_saved, switched_off };

/// Throws for an operator that is unknown or not allowed.
Plan compile(const Program& program, const Precision& precision, Mode mode);

/// `frame` holds the device, the stored tensors and the inputs, and ends with the outputs.
void run(const Plan& plan, Frame& frame);

}  // namespace packrun::exported
