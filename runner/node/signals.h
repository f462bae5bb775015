// SIGINT, SIGTERM and SIGUSR1, which all mean that the run should stop and be resumed later.
#pragma once

namespace packrun {

/// From now on they end the process at once, with the status of an interruption. It is for while
/// there is nothing to save.
void leave_on_stop_signals();

/// From now on they are only noted. A second SIGINT still ends the process at once.
void catch_stop_signals();

bool stop_requested();

/// The signal that came since the last call, or 0. SIGUSR1 never hides one of the others.
int take_stop_signal();

}  // namespace packrun
