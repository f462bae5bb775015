#pragma once

#include <string_view>

#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// What the code that drives a job must know of its kind of step.
struct StepTraits {
  /// Checkpoints record it. It is empty for LibTorch's operators under autograd.
  std::string_view method;
  /// The most training steps that one launch takes, if a kernel takes whole steps; or else 0.
  int steps_per_launch = 0;

  /// Whether a batch is many launches, which need a warm-up and then a graph to be queued quickly.
  bool needs_graph(Phase phase) const { return phase != Phase::training || steps_per_launch == 0; }
};

inline constexpr std::string_view kFusedMethod = "fused";

}  // namespace packrun::worker
