// The settings that can be judged only by what the dry run of a job's model has shown.
#pragma once

#include <vector>

#include "runner/protocol/messages.h"
#include "runner/worker/checks/dry_run.h"

namespace packrun::worker {

/// Adds an error for a metric that the job does not measure, a tensor that it neither loads nor
/// trains, and a key about weights that it does not load.
void check_settings(const Inspect& question, const JobPlan& plan, const DataDescription& data,
                    const ModelReport& model, std::vector<SettingIssue>& issues);

/// False if what the job does not load would be the same for every seed, and ought not to be.
bool weights_follow_seed(const Settings& settings, const std::vector<LearntTensor>& tensors);

}  // namespace packrun::worker
