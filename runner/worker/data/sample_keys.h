// What a plugin says about its samples that is no input: their groups, their times, and their rows
// in the source.
#pragma once

#include <packrun/tensors.h>

#include <span>
#include <string>
#include <vector>

#include "runner/job/settings.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

class SampleKeys {
 public:
  explicit SampleKeys(const Settings& settings);

  /// Whether the field is only a key, which no model gets.
  bool hides(const std::string& field) const;

  /// Takes in the next samples of a split that has `count`. Throws SettingError.
  void add(Split split, int64_t first, int64_t count, const sdk::Tensors& chunk);
  /// Call it once, after all add().
  void finish();

  // These two are empty for a split that lacks them.

  /// Numbered from 0 as they first occur, in `train` and then the other splits.
  std::span<const int32_t> groups(Split split) const { return group_.numbers[split]; }
  /// Ranks among the times of all splits.
  std::span<const int32_t> times(Split split) const { return time_.numbers[split]; }

  /// Replaces each sample's index by its row in the source, where some rows may be no samples.
  void find_rows(Split split, std::span<int64_t> samples) const;

 private:
  struct Key {
    Key(const Settings& settings, const char* key);

    /// The chunk's numbers, or an undefined tensor.
    at::Tensor find(Split split, const sdk::Tensors& chunk) const;
    /// Makes `numbers` the ranks of `values`, and returns how many there are.
    size_t rank();

    std::string setting;
    std::string field;        ///< empty if the job has no such key
    bool is_plugins = false;  ///< the plugin reads the setting, and knows where it must be
    BySplit<std::vector<int64_t>> values;
    BySplit<std::vector<int32_t>> numbers;
  };

  /// From `sample` on, a row is so many ahead of its sample's index.
  struct Shift {
    int64_t sample;
    int64_t rows;
  };

  Key group_;
  Key time_;
  BySplit<std::vector<Shift>> shifts_;
};

}  // namespace packrun::worker
