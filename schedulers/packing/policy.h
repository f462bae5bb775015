#pragma once

#include <optional>
#include <string_view>

namespace packrun {

/// How many jobs may share a GPU.
struct Policy {
  static constexpr int kMostLanes = 256;

  int max_jobs = 1;
  /// Whether a job joins a busy GPU only when the cost model predicts a gain.
  bool asks_cost_model = false;
};

/// Reads "pack", "exclusive" or "fixed:N", with N from 1 to Policy::kMostLanes.
std::optional<Policy> parse_policy(std::string_view text);

}  // namespace packrun
