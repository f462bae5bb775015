// Which samples of `train` a job holds out: by `val_fraction` or `folds`, at random, in whole
// groups or in the order of time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "runner/job/settings.h"
#include "runner/worker/data/sample_labels.h"
#include "runner/worker/data/sample_set.h"

namespace packrun::worker {

/// A sample that is later than those which are held out is in neither.
struct Holdout {
  SampleSet kept;
  SampleSet held_out;
};

/// Each list has a number for each sample, or is empty or null.
struct SampleTraits {
  int64_t count = 0;
  const SampleLabels* classes = nullptr;
  std::span<const int32_t> groups;  ///< from 0, with no number left out
  std::span<const int32_t> times;   ///< ranks from 0, which are equal for equal times
};

/// None if the settings hold nothing out. Each class gives its share, to within one sample unless
/// there are groups or times. Throws SettingError if a part would be empty.
std::optional<Holdout> choose_holdout(const Settings& settings, const SampleTraits& samples);

}  // namespace packrun::worker
