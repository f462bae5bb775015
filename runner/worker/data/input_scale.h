// The `normalize` setting.
#pragma once

#include <functional>
#include <vector>

#include "runner/worker/data/dataset.h"
#include "runner/worker/data/statistics.h"

namespace packrun::worker {

/// Calls its argument with each chunk of some samples.
using ChunkSource = std::function<void(const std::function<void(const at::Tensor&)>&)>;

/// float64, one for each channel.
struct Moments {
  at::Tensor mean;
  at::Tensor deviation;
};

/// `channel_size` consecutive elements share a channel.
Moments measure_channels(const ChunkSource& samples, int64_t channels, int64_t channel_size);

/// What is known of the input `x`.
struct InputFacts {
  const FieldDescription* field = nullptr;  ///< null if there is no such input
  bool holds_pixels = false;                ///< it ranges from 0 to about 255, whatever its type
  std::vector<int64_t> indicators;          ///< features that `standard` leaves as 0 and 1
  ChunkSource training_part;                ///< empty if there is none
};

/// Whether the input is taken for quantities, even if it holds whole numbers.
bool will_scale(const Settings& settings, const Heritage& heritage);

/// Numbers that the settings state, or else those of the weights, or else the training part's.
/// Throws SettingError if they do not fit the data.
InputScale choose_input_scale(const Settings& settings, const InputFacts& input,
                              const Heritage& heritage, std::vector<Finding>& warnings);

/// The numbers that a model gets for these samples, in no particular shape.
at::Tensor scaled(const at::Tensor& samples, const InputScale& scale);

/// Without the columns.
InputStatistics statistics_of(const FieldDescription& input, const InputScale& scale);

}  // namespace packrun::worker
