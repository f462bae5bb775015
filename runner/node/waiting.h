// Waiting for one worker, outside a run.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runner/node/worker_process.h"

namespace packrun {

/// A worker that is of no more use.
struct WorkerLoss {
  bool has_hung = false;
  std::string cause;
};

/// Passes the worker's messages on until `is_done()`, which is asked ten times a second at least.
/// A worker that dies, or stands still for `hang_seconds` in a job or a question, ends the wait.
std::optional<WorkerLoss> wait_on_worker(WorkerProcess& worker, double hang_seconds,
                                         const std::function<void(Message&)>& on_message,
                                         const std::function<bool()>& is_done);

}  // namespace packrun
