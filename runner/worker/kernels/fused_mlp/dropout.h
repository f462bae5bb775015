// Dropout whose masks are a function of the seed, the batch and the place alone, so that they need
// no state and do not depend on the layout.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/sample_order.h"

namespace packrun::fused_mlp {

struct Dropout {
  static constexpr int kDrawnBits = 24;

  uint32_t threshold = 0;  ///< a value is dropped if it draws less
  float scale = 1;

  static Dropout of(double share) {
    return {static_cast<uint32_t>(std::lround(std::ldexp(share, kDrawnBits))),
            share < 1 ? static_cast<float>(1 / (1 - share)) : 0};
  }

  PACKRUN_PORTABLE static uint64_t key_of(uint64_t seed, int64_t batch) {
    return kernels::mix(kernels::mix(seed, 4), static_cast<uint64_t>(batch));
  }

  /// What a value is multiplied by. It hashes in 32 bits, which a GPU multiplies at full speed, and
  /// which hold a layer below 8, a row below 2^10 and a unit below 2^19.
  PACKRUN_PORTABLE float factor(uint64_t key, int layer, int row, int unit) const {
    const auto place = static_cast<uint32_t>(unit) << 13 | static_cast<uint32_t>(row << 3 | layer);
    uint32_t bits = (place ^ static_cast<uint32_t>(key)) * 0x9e3779b9U;
    bits = ((bits ^ bits >> 16) + static_cast<uint32_t>(key >> 32)) * 0xbf58476dU;
    bits = (bits ^ bits >> 15) * 0x94d049bbU;
    return bits >> (32 - kDrawnBits) < threshold ? 0 : scale;
  }
};

}  // namespace packrun::fused_mlp
