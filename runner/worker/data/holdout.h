// Validation samples that are taken from the training split: `val_fraction`, or one of `folds`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runner/job/settings.h"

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

/// The key that asks for a hold-out.
const char* holdout_key(const Settings& settings);

/// All the keys that choose it, as a manifest spells them.
std::string holdout_keys(const Settings& settings);

/// Hexadecimal digits, of which bit `i % 4` of digit `i / 4` is set if sample `i` is held out.
std::string marks_of(const Holdout& parts);

/// False beyond the end of `marks`.
bool is_marked(const std::string& marks, int64_t sample);

int64_t count_marks(const std::string& marks);

Holdout holdout_from_marks(const std::string& marks, int64_t samples);

}  // namespace packrun::worker
