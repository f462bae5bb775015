// Weights of the same shapes may be of different models, such as one with tanh and one with ReLU.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "formats/weights/hyper_parameters.h"
#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"

namespace packrun {

/// Compares the hyper-parameters of the checkpoints that jobs load into one model.
class CheckpointKinds {
 public:
  /// An error if the job's `weights` were not trained as its `model`, as far as they, or those of
  /// an earlier job with that model, tell.
  std::optional<SettingIssue> add(const Settings& job);

 private:
  const std::optional<formats::HyperParameters>& read(const std::string& file);

  std::map<std::string, std::optional<formats::HyperParameters>> by_file_;
  std::map<std::string, std::pair<Path, const formats::HyperParameters*>> first_by_model_;
};

}  // namespace packrun
