// One pass over a data set, which finds what is wrong with it before any of it reaches a GPU.
#pragma once

#include <packrun/tensors.h>

#include <limits>
#include <string>
#include <vector>

#include "runner/job/setting_views.h"
#include "runner/worker/data/sample_labels.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

/// A value, and the sample that holds it.
struct SampleValue {
  double value = 0;
  Split split = Split::train;
  int64_t sample = 0;

  /// Such as "255, in sample 17 of `train` (counting from 0)".
  std::string to_string() const;
};

/// What was seen of one field, over all the splits.
struct FieldSummary {
  std::string name;
  std::vector<int64_t> shape;
  at::ScalarType type = at::kFloat;
  BySplit<bool> present;
  bool is_column = false;  ///< a target of shape [1], whose `shape` is that of a number
  bool all_whole = true;   ///< known only for the target
  BySplit<bool> has_negatives;
  BySplit<double> sum;  ///< known only for an input `x` that does not hold bytes
  SampleValue smallest{std::numeric_limits<double>::infinity()};
  SampleValue largest{-std::numeric_limits<double>::infinity()};
};

struct SampleSummary {
  /// Takes in some samples. Throws SettingError for a number that is not finite, and for a field
  /// whose shape or type differs from what it was before.
  void add(Split split, int64_t first_sample, const sdk::Tensors& chunk);

  /// Null if there is no such field.
  const FieldSummary* find(std::string_view name) const;

  /// `ignore_index`. A target that holds it has 0 in its place, as far as its extremes go.
  double ignored_label = kUsualIgnoredLabel;
  bool has_ignored_label = false;
  std::vector<FieldSummary> fields;
  /// The target of each sample, where that is one number. None if `train` has fractions.
  BySplit<SampleLabels> labels;
};

bool look_like_labels(const SampleSummary& summary, const FieldSummary& target);

/// Why whole numbers that look like labels could as well be counts, ages or ratings; empty if
/// nothing suggests it. A table's column is more often a quantity than an array of integers is.
std::string sign_of_quantities(const SampleSummary& summary, bool is_column);

/// Throws SettingError if `train` holds labels, and only a fraction elsewhere makes them values.
void check_fractions(const SampleSummary& summary, const FieldSummary& target);

/// Why labels that were only inferred to be classes may not be; empty if there is no doubt.
std::string doubt_about_labels(const SampleSummary& summary, int64_t classes);

/// How many classes the target holds, or 0 if it holds values. `stated_target` and
/// `stated_classes` are from the manifest or the plugin, or are empty and 0. Throws SettingError
/// for a label out of range, and for whole numbers that could be either.
int64_t count_classes(const SampleSummary& summary, const FieldSummary& target,
                      const std::string& stated_target, int64_t stated_classes);

}  // namespace packrun::worker
