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
  const FieldDescription* field = nullptr;
  const Samples* samples = nullptr;
  std::vector<int64_t> indicators;  ///< features that `standard` leaves as 0 and 1
  ChunkSource training_part;        ///< empty if there is none
};

/// Whether `normalize` is stated, as anything but `none`.
bool asks_for_scaling(const Settings& settings);

/// Whether the input is taken for quantities, even if it holds whole numbers.
bool will_scale(const Settings& settings, const SavedPreprocessing& inherited);

/// The input's statistics, without its columns: numbers that the settings state, or else those of
/// the weights, or else the training part's. The stored type and the settings choose among these.
/// Throws SettingError if they leave it open, or do not fit the data.
InputStatistics choose_scaling(const Settings& settings, const InputFacts& input,
                               const SavedPreprocessing& inherited,
                               std::vector<SettingIssue>& warnings);

InputScale scale_of(const InputStatistics& statistics, const FieldDescription& input);

/// The numbers that are stored for these samples, in no particular shape.
at::Tensor less_origin(const at::Tensor& samples, const InputScale& scale);

/// The numbers that a model gets for these stored samples, in no particular shape.
at::Tensor scaled(const at::Tensor& samples, const InputScale& scale);

/// Of a float64 tensor.
std::vector<double> doubles_of(const at::Tensor& tensor);

}  // namespace packrun::worker
