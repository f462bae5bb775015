// What is known of a data set once it has been read through.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "runner/worker/kernels/gather.h"

namespace packrun::worker {

enum class Split { train, val, test };

inline constexpr std::array kSplits{Split::train, Split::val, Split::test};

inline const char* name_of(Split split) {
  return std::array{"train", "val", "test"}[static_cast<size_t>(split)];
}

/// The setting that a split's faults are shown at.
inline std::string key_of(Split split) {
  return std::string("dataset.") + name_of(split);
}

template <typename T>
class BySplit {
 public:
  T& operator[](Split split) { return items_[static_cast<size_t>(split)]; }
  const T& operator[](Split split) const { return items_[static_cast<size_t>(split)]; }

 private:
  std::array<T, kSplits.size()> items_{};
};

inline constexpr const char* kInputName = "x";
inline constexpr const char* kTargetName = "y";

struct FieldDescription {
  std::string name;
  std::vector<int64_t> shape;  ///< of one sample
  kernels::Storage storage = kernels::Storage::floats;
  int64_t value_count = 0;  ///< for integers, one more than the largest

  int64_t elements() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }

  int64_t sample_bytes() const {
    return elements() * std::array<int64_t, 3>{1, 4, 8}[static_cast<size_t>(storage)];
  }
};

/// What a split from Python decides for itself, as a DataLoader does.
struct DataLoader {
  int64_t batch_size = 0;  ///< 0 leaves it to the job
  bool may_shuffle = true;
  bool drops_last = false;
  bool streams = false;         ///< each reading may give other samples
  bool counts_batches = false;  ///< it makes its own batches, and each counts as one sample
  bool is_endless = false;
  bool is_sequential = false;  ///< it can be read only in order
  bool is_sampled = false;
};

struct PythonData;

struct DataDescription {
  std::vector<FieldDescription> inputs;
  std::optional<FieldDescription> target;
  int64_t classes = 0;                   ///< 0 unless the target holds class labels
  bool plugin_numbered_classes = false;  ///< so a model that has more may number them otherwise
  /// `ignore_index`, if a label may be that.
  std::optional<int64_t> ignored_label;
  bool target_is_input = false;  ///< batches then hold `x` twice, and it is stored once
  /// With `normalize_y`, each number of a target is stored as (y - mean) / deviation. Else empty.
  std::vector<double> target_mean;
  std::vector<double> target_deviation;
  /// The shape of `x` in the weights' training, if its values lay otherwise then. Else empty.
  std::vector<int64_t> trained_shape;
  BySplit<int64_t> samples;
  BySplit<bool> has_target;
  std::shared_ptr<const PythonData> python;  ///< if it comes from there
  BySplit<DataLoader> loaders;
  bool has_whole_batches = false;  ///< so its only input is kWholeBatch

  /// What is stored: the inputs, then the target if the split has one of its own.
  std::vector<FieldDescription> fields(Split split) const {
    std::vector<FieldDescription> all = inputs;
    if (target && has_target[split] && !target_is_input) {
      all.push_back(*target);
    }
    return all;
  }

  const FieldDescription* find_input(const std::string& name) const {
    const auto found = std::ranges::find(inputs, name, &FieldDescription::name);
    return found == inputs.end() ? nullptr : &*found;
  }

  int64_t sample_bytes(Split split) const {
    int64_t total = 0;
    for (const FieldDescription& field : fields(split)) {
      total += field.sample_bytes();
    }
    return total;
  }

  int64_t bytes() const {
    return std::transform_reduce(kSplits.begin(), kSplits.end(), int64_t{0}, std::plus<>(),
                                 [&](Split split) { return samples[split] * sample_bytes(split); });
  }
};

/// One column of a table.
struct Column {
  std::string name;
  bool is_categorical = false;
  std::vector<std::string> categories;
  double mean = 0;  ///< stands in for a missing number
};

/// The names that a plugin gives to its data. Either list may be empty.
struct Legend {
  std::vector<Column> columns;
  std::vector<std::string> class_names;
};

}  // namespace packrun::worker
