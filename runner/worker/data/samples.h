#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runner/worker/data/sample_checks.h"
#include "runner/worker/data/sample_keys.h"
#include "runner/worker/data/statistics.h"
#include "runner/worker/plugin_host/plugin_dataset.h"

namespace packrun::worker {

/// A plugin's data as it gives it, checked, in host memory or on disk. Data sets that split or
/// scale it differently share it. Any thread may read it.
class Samples {
 public:
  /// Those of a job's settings that change what is read.
  static Settings settings_for(const Settings& job, const SavedPreprocessing& inherited);

  /// Empty unless the job's data comes from Python.
  static std::string python_request(const Settings& job, const SavedPreprocessing& inherited);

  /// Reads it all once. Throws SettingError for data that cannot be used.
  explicit Samples(const Settings& settings);

  int64_t count(Split split) const { return counts_[split]; }
  const SampleSummary& summary() const { return summary_; }
  /// 0 unless the plugin states it.
  int64_t class_count() const { return class_count_; }
  const Legend& legend() const { return legend_; }
  const SampleKeys& keys() const { return keys_; }
  /// Whether it is a table in which some cell is missing.
  bool has_gaps() const { return has_gaps_; }
  const std::vector<SettingIssue>& warnings() const { return warnings_; }

  /// One for each sample, of its inputs. It is the same whatever their precision, and whatever the
  /// order of a table's columns.
  const SampleHashes& hashes(Split split) const { return hashes_[split]; }
  /// A hash of where a split is read from, however that is spelt; 0 if no setting names a file.
  uint64_t files(Split split) const { return files_[split]; }
  /// A hash of the other settings that change its samples, such as a size or a choice of columns.
  uint64_t reading() const { return reading_; }

  /// `indices` is int64. The `x` of a table is contiguous, and float32 or float64.
  sdk::Tensors read(Split split, const at::Tensor& indices) const;
  /// What read() makes of the fields that the plugin gives.
  sdk::Tensors arrange(const sdk::Tensors& chunk) const;
  /// Null unless they come from Python.
  const std::shared_ptr<PythonData>& python() const { return python_; }

 private:
  sdk::Tensors read_plugin(Split split, const at::Tensor& indices) const;
  at::Tensor arrange_input(const at::Tensor& input) const;
  void read_every_sample(Split split, bool may_keep);

  std::optional<PluginDataset> plugin_;  ///< released if everything is kept
  std::shared_ptr<PythonData> python_;
  bool channels_last_;
  bool ignores_target_;
  int64_t class_count_;
  Legend legend_;
  std::vector<SettingIssue> warnings_;
  uint64_t reading_;
  BySplit<uint64_t> files_;
  BySplit<int64_t> counts_;
  BySplit<SampleHashes> hashes_;
  SampleKeys keys_;
  bool has_gaps_ = false;
  BySplit<sdk::Tensors> kept_;  ///< each split that is small enough
  SampleSummary summary_;
};

/// Calls `visit` with consecutive runs of the indices below `count`, a bounded amount at a time.
void in_chunks(int64_t count, int64_t sample_bytes,
               const std::function<void(int64_t first, const at::Tensor& indices)>& visit);

}  // namespace packrun::worker
