#pragma once

#include <torch/library.h>

namespace packrun::worker {

/// While it lives, LibTorch's warnings on this thread are dropped.
class WithoutWarnings {
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence_;
  c10::WarningUtils::WarningHandlerGuard guard_{&silence_};
};

/// Puts `kernel` in the place of one that LibTorch has, without the warning that this would give.
template <typename Kernel>
void replace_operator(torch::Library& library, const char* name, Kernel kernel) {
  const WithoutWarnings quietly;
  library.impl(name, kernel);
}

}  // namespace packrun::worker
