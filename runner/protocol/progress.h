#pragma once

#include <cstdint>

#include "schedulers/cost/sharing.h"

namespace packrun {

struct JobProgress {
  uint64_t index = 0;
  double fraction = 0;
  int64_t steps_done = 0;  ///< that the device has completed; batches, for an `eval` job
  double seconds = 0;  ///< on the worker's steady clock, when the last of them was seen complete
  /// False if, since its last report, it was setting up or was paused for a capture check.
  bool is_steady = false;
  Sharing sharing = {};
};

}  // namespace packrun
