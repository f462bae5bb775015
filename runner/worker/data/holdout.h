// Validation samples that are taken from the training split: `val_fraction`, or one of `folds`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runner/support/settings.h"

namespace packrun::worker {

/// Sample numbers, ascending.
struct Holdout {
  std::vector<int64_t> kept;
  std::vector<int64_t> held_out;
};

/// None if the settings hold nothing out of the `samples` of the training split. With `labels`, one
/// for each sample, each class gives its share to within one sample. Throws SettingError if a part
/// would be empty, or the data has a `val` split already.
std::optional<Holdout> choose_holdout(const Settings& settings, int64_t samples, bool has_val,
                                      const std::vector<double>& labels);

}  // namespace packrun::worker
