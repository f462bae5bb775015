// LibTorch's switches, which belong to whichever job is being driven.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>

#include <memory>

#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// Call once on each thread before it uses LibTorch, and before any job sets `threads`.
void prepare_thread();

/// Undoes whatever another job or a plugin has set since. Only the driving thread calls this.
void apply(const Arithmetic& arithmetic);

/// While it lives, linear_cuda.cpp chooses the kernels of aten::linear for this thread. LibTorch
/// passes that on to the threads that work for it, such as those of TorchScript's `fork`.
class QuickLinearScope {
 public:
  static bool is_open() { return c10::ThreadLocalDebugInfo::get(kKind) != nullptr; }

 private:
  static constexpr c10::DebugInfoKind kKind = c10::DebugInfoKind::PRODUCER_INFO;

  c10::DebugInfoGuard guard_{kKind, std::make_shared<c10::DebugInfoBase>()};
};

}  // namespace packrun::worker
