#pragma once

#include <torch/library.h>

namespace packrun::worker {

/// Puts `kernel` in the place of one that LibTorch has, without the warning that this would give.
template <typename Kernel>
void replace_operator(torch::Library& library, const char* name, Kernel kernel) {
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  library.impl(name, kernel);
}

}  // namespace packrun::worker
