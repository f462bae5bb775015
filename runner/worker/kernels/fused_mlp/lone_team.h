#pragma once

#include "runner/worker/kernels/fused_mlp/tiles.h"

namespace packrun::fused_mlp {

/// A team of one block of one thread, on the CPU.
struct LoneTeam {
  static constexpr int kRowThreads = 1;

  static int block() { return 0; }
  static int thread() { return 0; }
  static int threads() { return 1; }
  static void sync() {}
  static void meet() {}
  static void fetch(Quad& shared, const Quad& global) { shared = global; }
  static void fetched() {}
};

}  // namespace packrun::fused_mlp
