#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runner/worker/data/statistics.h"
#include "runner/worker/data/survey.h"
#include "runner/worker/plugins/plugin_dataset.h"

namespace packrun::worker {

/// A plugin's data as it gives it, checked, in host memory or on disk. Data sets that split or
/// scale it differently share it. Any thread may read it.
class Samples {
 public:
  /// Those of a job's settings that change what is read.
  static Settings settings_for(const Settings& job, const Heritage& heritage);

  /// Reads it all once. Throws SettingError for data that cannot be used.
  explicit Samples(const Settings& settings);

  int64_t count(Split split) const { return counts_[split]; }
  const Survey& survey() const { return survey_; }
  /// 0 unless the plugin states it.
  int64_t class_count() const { return class_count_; }
  const Legend& legend() const { return legend_; }
  const std::vector<Finding>& warnings() const { return warnings_; }

  /// `indices` is int64. The `x` of a table is contiguous float32.
  sdk::Tensors read(Split split, const at::Tensor& indices) const;

 private:
  sdk::Tensors read_plugin(Split split, const at::Tensor& indices) const;
  at::Tensor arrange_input(const at::Tensor& input) const;
  void survey_split(Split split);

  std::optional<PluginDataset> plugin_;  ///< released if everything is kept
  bool channels_last_;
  bool ignores_target_;
  int64_t class_count_;
  Legend legend_;
  std::vector<Finding> warnings_;
  BySplit<int64_t> counts_;
  BySplit<sdk::Tensors> kept_;  ///< each split that is small enough
  Survey survey_;
};

/// Calls `visit` with consecutive runs of the indices below `count`, a bounded amount at a time.
void in_chunks(int64_t count, int64_t sample_bytes,
               const std::function<void(int64_t first, const at::Tensor& indices)>& visit);

}  // namespace packrun::worker
