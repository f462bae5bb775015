// How data was prepared for a model. Weights record it, so that later jobs prepare theirs alike.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/support/settings.h"

namespace packrun::worker {

/// In a safetensors file's metadata.
inline constexpr const char* kStatisticsEntry = "packrun.statistics";

/// One column of a table.
struct Column {
  std::string name;
  bool is_categorical = false;
  std::vector<std::string> categories;
  double mean = 0;  ///< stands in for a missing number
};

/// Of the input `x`.
struct InputStatistics {
  std::vector<int64_t> shape;
  bool holds_bytes = false;
  int64_t ids = 0;  ///< for an input of ids, how many there are
  std::vector<Column> columns;
  float divisor = 1;
  std::vector<float> mean;  ///< one for each channel, or none
  std::vector<float> deviation;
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

struct Statistics {
  std::optional<InputStatistics> input;
  std::optional<TargetStatistics> target;
};

/// JSON, which gives every number back exactly.
std::string text_of(const Statistics& statistics);

/// Throws formats::FormatError for damaged text, or a later version's.
Statistics parse_statistics(std::string_view text);

/// What a job's weights say about its data.
struct Heritage {
  /// Reads only the header of the weights. Throws SettingError if they are damaged.
  explicit Heritage(const Settings& settings);

  Statistics saved;           ///< empty for weights that record none
  bool trains = false;        ///< so the weights can adapt to other scaling
  bool predicts = false;      ///< so the data need not have the target that the weights know
  bool skips_layers = false;  ///< so inputs may differ, and `saved` has no target
  std::string key;            ///< equal for equal heritages
};

}  // namespace packrun::worker
