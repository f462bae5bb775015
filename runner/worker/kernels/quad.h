#pragma once

#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

/// Four numbers, which one instruction loads or stores. Pass it by value, or it is read in pieces.
struct alignas(16) Quad {
  float at[4];  // NOLINT(modernize-avoid-c-arrays): device code reads it

  PACKRUN_PORTABLE void add(Quad other) {
    for (int i = 0; i < 4; ++i) {
      at[i] += other.at[i];
    }
  }
  PACKRUN_PORTABLE void add(float factor, Quad other) {
    for (int i = 0; i < 4; ++i) {
      at[i] += factor * other.at[i];
    }
  }
};

PACKRUN_PORTABLE Quad& quad_at(float* floats) {
  return *reinterpret_cast<Quad*>(floats);
}

}  // namespace packrun::kernels
