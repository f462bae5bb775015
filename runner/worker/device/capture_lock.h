#pragma once

#include <functional>
#include <shared_mutex>

#include "runner/worker/device/device.h"

namespace packrun::worker {

/// A capture check holds this alone. Helpers share it while they use the GPU or LibTorch's default
/// generator, either of which would spoil what the check measures.
inline std::shared_mutex& capture_check_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

inline void run_between_capture_checks(Device& device, const std::function<void()>& work) {
  const std::shared_lock not_during_check(capture_check_mutex());
  device.run_aside(work);
}

}  // namespace packrun::worker
