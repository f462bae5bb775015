// Where a job's weights start: from a file, from its seed, or from neither.
#pragma once

#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"

namespace packrun::worker {

/// A tensor that training gives its meaning: a parameter, or a norm's running statistic.
struct LearntTensor {
  enum class Start {
    constant,  ///< one number throughout, as a bias of zeros
    seeded,
    fixed,  ///< the same for every seed, as from an export
  };

  std::vector<std::string> names;  ///< several if it is tied
  Start start = Start::constant;
  bool is_trained = false;  ///< in a job that trains
};

/// False if what the job does not load would be the same for every seed, and ought not to be.
bool weights_follow_seed(const Settings& settings, const std::vector<LearntTensor>& tensors);

/// Adds an error if the job would use a tensor that is neither loaded nor trained.
void check_untrained(const Settings& settings, const std::vector<LearntTensor>& tensors,
                     bool has_fixed_weights, std::vector<SettingIssue>& findings);

}  // namespace packrun::worker
