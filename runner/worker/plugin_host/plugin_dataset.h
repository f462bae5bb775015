#pragma once

#include <packrun/abi.h>
#include <packrun/tensors.h>

#include <memory>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

/// Among the settings that a data set is made from, its python_data_request().
inline constexpr const char* kPythonRequestKey = "python_request";

/// A dataset plugin's object, behind its C table. Its errors are thrown as SettingError.
class PluginDataset {
 public:
  /// Seeds LibTorch's default generator, so that a plugin that draws from it is repeatable.
  explicit PluginDataset(const Settings& settings);

  int64_t sample_count(Split split) const;
  int64_t class_count() const;
  Legend legend() const;
  /// Checks that each tensor is on the CPU and has a row for each index.
  sdk::Tensors read(Split split, const at::Tensor& indices) const;

  /// Null unless it comes from Python.
  const std::shared_ptr<PythonData>& python() const { return python_; }
  const std::vector<SettingIssue>& warnings() const { return warnings_; }

 private:
  void refuse_misnamed_splits() const;

  const PackrunDatasetTable* table_;
  std::shared_ptr<void> object_;
  std::shared_ptr<PythonData> python_;
  std::vector<SettingIssue> warnings_;
};

}  // namespace packrun::worker
