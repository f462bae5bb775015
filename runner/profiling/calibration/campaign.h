// Chooses the sets of jobs that test the cost model, and measures them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runner/profiling/calibration/colocation_timer.h"
#include "runner/profiling/calibration/measurements.h"

namespace packrun {

struct Campaign {
  std::vector<std::string> names;  ///< of the timer's kinds
  std::vector<int> copies;
  size_t most_pairs = 0;
  int64_t free_bytes = 0;  ///< of the GPU, beside the data sets
  /// Called after each set is added to the measurements.
  std::function<void()> on_measured;
  std::function<void(const std::string& name, const std::string& reason)> on_skipped;
};

/// Measures each kind alone and in copies, then unlike pairs, then a few mixtures. Which sets are
/// measured never depends on a prediction. If the timer throws, `measurements` keeps what was
/// found.
void run_campaign(const Campaign& campaign, ColocationTimer& timer, Measurements& measurements);

}  // namespace packrun
