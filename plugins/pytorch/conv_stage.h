#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace packrun::pytorch {

/// `(x, weight, bias, padding)` gives `relu(max_pool2d(conv2d(x, weight, bias, 1, padding), 2))`.
/// The worker defines it, in runner/worker/device/conv_stage.cpp.
inline c10::OperatorHandle conv_stage_operator() {
  return c10::Dispatcher::singleton().findSchemaOrThrow("packrun::conv_stage", "");
}

}  // namespace packrun::pytorch
