// LibTorch's process-wide switches, which belong to whichever job is being driven.
#pragma once

#include <c10/core/DeviceType.h>

#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// Call once on each thread before it uses LibTorch, and before any job sets `threads`.
void prepare_thread();

/// Undoes whatever another job or a plugin has set since. Only the driving thread calls this.
void apply(const Arithmetic& arithmetic);

/// Mixed precision for a forward pass, if the job asks for it.
class AutocastScope {
 public:
  AutocastScope(Precision precision, c10::DeviceType device);
  AutocastScope(const AutocastScope&) = delete;
  AutocastScope& operator=(const AutocastScope&) = delete;
  ~AutocastScope();

 private:
  c10::DeviceType device_;
};

}  // namespace packrun::worker
