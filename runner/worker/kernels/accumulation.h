#pragma once

#include <cstdint>

#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

/// How training's batches make up the optimizer's steps. A pass ends with a step, which takes the
/// batches that are left. Both are numbered from 0 through all the passes.
struct Accumulation {
  int64_t batches_per_step = 1;
  int64_t batches_per_pass = 1;

  PACKRUN_PORTABLE bool is_used() const { return batches_per_step > 1; }

  PACKRUN_PORTABLE int64_t steps_per_pass() const {
    return (batches_per_pass + batches_per_step - 1) / batches_per_step;
  }

  /// Whole ones. It is also the number of the step that has the batch of that number.
  PACKRUN_PORTABLE int64_t steps_in(int64_t batches) const {
    return is_used() ? batches / batches_per_pass * steps_per_pass() +
                           batches % batches_per_pass / batches_per_step
                     : batches;
  }

  PACKRUN_PORTABLE int64_t batches_in(int64_t steps) const {
    return steps / steps_per_pass() * batches_per_pass +
           steps % steps_per_pass() * batches_per_step;
  }

  /// What a batch is to its step.
  struct Role {
    float share;  ///< of the step's gradient
    bool begins_step;
    bool ends_step;
  };

  PACKRUN_PORTABLE Role role_of(int64_t batch) const {
    if (!is_used()) {
      return {1, true, true};
    }
    const int64_t in_pass = batch % batches_per_pass;
    const int64_t in_step = in_pass % batches_per_step;
    const int64_t left = batches_per_pass - (in_pass - in_step);
    const int64_t count = left < batches_per_step ? left : batches_per_step;
    return {1 / static_cast<float>(count), in_step == 0, in_step + 1 == count};
  }
};

}  // namespace packrun::kernels
