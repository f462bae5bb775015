// Mixup as timm does it by default: each batch is mixed with itself in reverse, by one draw.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/sample_order.h"

namespace packrun::kernels {

/// Random numbers that are a function of a key.
class KeyedDraws {
 public:
  PACKRUN_PORTABLE explicit KeyedDraws(uint64_t key) : key_(key) {}

  /// Above 0 and below 1.
  PACKRUN_PORTABLE float uniform() {
    return (static_cast<float>(mix(key_, count_++) >> 41) + 0.5F) * 0x1p-23F;
  }

  /// Marsaglia's polar method.
  PACKRUN_PORTABLE float normal() {
    while (true) {
      const float x = 2 * uniform() - 1;
      const float y = 2 * uniform() - 1;
      if (const float square = x * x + y * y; square < 1) {
        return x * std::sqrt(-2 * std::log(square) / square);
      }
    }
  }

  /// Marsaglia and Tsang's method. It gives the logarithm, since a small shape's draws underflow.
  PACKRUN_PORTABLE float log_of_gamma(float shape) {
    const float mode = shape + 2.0F / 3;
    while (true) {
      const float x = normal();
      const float root = 1 + x / std::sqrt(9 * mode);
      const float cube = root * root * root;
      if (root > 0 && std::log(uniform()) < x * x / 2 + mode * (1 - cube + std::log(cube))) {
        return std::log(mode * cube) + std::log(uniform()) / shape;
      }
    }
  }

 private:
  uint64_t key_;
  uint64_t count_ = 0;
};

/// The share that each sample of a batch keeps of itself, from Beta(alpha, alpha).
PACKRUN_PORTABLE float mixup_share(float alpha, uint64_t seed, int64_t batch) {
  KeyedDraws draws(mix(mix(seed, 3), static_cast<uint64_t>(batch)));
  const float own = draws.log_of_gamma(alpha);
  return 1 / (1 + std::exp(draws.log_of_gamma(alpha) - own));
}

}  // namespace packrun::kernels
