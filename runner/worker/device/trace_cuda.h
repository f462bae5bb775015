#pragma once

#include <functional>
#include <vector>

#include "schedulers/cost/profile.h"

namespace packrun::worker {

/// Runs `work` and lists its kernels from CUPTI's activity records, which need no privileges.
/// The list is empty if CUPTI is not to be had, as under another profiler, or if
/// $PACKRUN_NO_TRACE is 1. `work` is then not always run.
std::vector<KernelRecord> trace_kernels(const std::function<void()>& work);

}  // namespace packrun::worker
