#pragma once

#include <optional>
#include <vector>

#include "runner/worker/data/input_scale.h"
#include "runner/worker/data/samples.h"

namespace packrun::worker {

/// "classes" or "values" if the job's `loss` or `metrics` suit only that; otherwise empty.
std::string target_by_scores(const Settings& settings);

/// What a data set's target is, and how the plugin's `y` becomes it: classes numbered as the job's
/// weights number them, values that may be standardised, or the input itself.
class Target {
 public:
  /// Throws SettingError if `y` does not suit the settings or the weights.
  Target(const Settings& settings, const Samples& samples, const SavedPreprocessing& inherited,
         std::vector<SettingIssue>& warnings);

  bool is_input() const { return is(Kind::input); }
  bool has_classes() const { return is(Kind::classes); }

  /// For a `val` that is held out of `train`.
  void lend_training_targets_to_validation() { present_[Split::val] = present_[Split::train]; }
  /// Measures the training part, if `normalize_y` calls for that.
  void standardize(const ChunkSource& training_part);
  /// Adds itself to a description whose inputs are final.
  void describe(DataDescription& data);

  /// After describe().
  const std::optional<TargetStatistics>& statistics() const { return statistics_; }
  at::Tensor prepare(const at::Tensor& rows) const;

 private:
  using Kind = TargetStatistics::Kind;

  bool is(Kind kind) const { return statistics_ && statistics_->kind == kind; }
  void find_kind(const Settings& settings, const Samples& samples, const FieldSummary& field,
                 const SavedPreprocessing& inherited, std::vector<SettingIssue>& warnings);
  void number_classes(const Settings& settings, const Samples& samples,
                      const TargetStatistics* saved, std::vector<SettingIssue>& warnings);
  void renumber(const std::vector<std::string>& names, const TargetStatistics& saved);
  void choose_scale(const Settings& settings, const SavedPreprocessing& inherited,
                    const TargetStatistics* saved, std::vector<SettingIssue>& warnings);

  std::optional<TargetStatistics> statistics_;
  BySplit<bool> present_;
  int64_t classes_without_target_ = 0;
  bool plugin_numbered_classes_ = false;
  bool needs_measuring_ = false;
  int64_t ignored_label_;
  bool has_ignored_label_;
  at::Tensor class_numbers_;  ///< by the plugin's number; undefined if they are the same
};

}  // namespace packrun::worker
