#pragma once

#include <string>

#include "schedulers/packing/action.h"

namespace packrun {

/// "start", "pack", "profile", "wait", "measure", "undo" or "move".
const char* name_of(const Action& action);

/// Why the scheduler did it, in words.
std::string reason_for(const Action& action);

}  // namespace packrun
