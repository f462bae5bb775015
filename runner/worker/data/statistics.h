// How data was prepared for a model. Weights record it, so that later jobs prepare theirs alike.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/settings.h"
#include "runner/worker/data/overlap.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

/// In a safetensors file's metadata.
inline constexpr const char* kStatisticsEntry = "packrun.statistics";

/// Of the input `x`.
struct InputStatistics {
  std::vector<int64_t> shape;
  bool holds_bytes = false;
  int64_t ids = 0;  ///< for an input of ids, how many there are
  std::vector<Column> columns;
  float divisor = 1;
  std::vector<double> mean;  ///< one for each channel, or none
  std::vector<double> deviation;
};

struct TargetStatistics {
  enum class Kind { classes, values, input };

  Kind kind = Kind::values;
  std::vector<int64_t> shape;
  int64_t classes = 0;
  std::vector<std::string> labels;  ///< one for each class, or none
  std::vector<double> mean;         ///< one for each number, or none
  std::vector<double> deviation;
};

/// A `train` split, and which of its samples the weights were fitted to.
struct TrainedSamples {
  uint64_t content = 0;  ///< a hash of its inputs
  uint64_t files = 0;    ///< a hash of where it was read from; 0 if that is not known
  uint64_t reading = 0;  ///< a hash of the settings that made samples of those files
  int64_t count = 0;
  std::string holdout;   ///< from holdout_keys(); empty if every sample was trained on
  std::string held_out;  ///< from marks_of(); likewise
  Sketch sketch;         ///< of those that were trained on
};

struct Statistics {
  std::optional<InputStatistics> input;
  std::optional<TargetStatistics> target;
  std::vector<TrainedSamples> trained_on;  ///< by the job and all its ancestors
};

/// JSON, which gives every number back exactly.
std::string text_of(const Statistics& statistics);

/// Throws formats::FormatError for damaged text, or a later version's.
Statistics parse_statistics(std::string_view text);

/// What a job's weights say about its data.
struct SavedPreprocessing {
  /// Reads only the header of the weights. Throws SettingError if they are damaged.
  SavedPreprocessing(const Settings& settings, const std::string& parent_statistics);

  Statistics saved;           ///< empty for weights that record none
  bool is_foreign = false;    ///< there are weights, and nothing records how they were trained
  bool trains = false;        ///< so the weights can adapt to other scaling
  bool predicts = false;      ///< so the data need not have the target that the weights know
  bool skips_layers = false;  ///< so inputs may differ, and `saved` has no target
  BySplit<bool> scores;       ///< whether the job shows that split's score as one on new samples
  std::string key;            ///< equal if all of the above are
};

}  // namespace packrun::worker
