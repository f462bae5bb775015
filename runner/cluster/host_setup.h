// A manifest's `setup` lines, on this host.
#pragma once

#include "runner/protocol/messages.h"

namespace packrun {

/// Has bash run them, until the first that fails, and says how they changed its environment. What
/// they print goes to standard error.
HostSetUp run_setup(const SetUpHost& order);

/// Makes those changes to this process, for the workers and commands that it starts from now on.
void adopt_environment(const HostSetUp& changes);

}  // namespace packrun
