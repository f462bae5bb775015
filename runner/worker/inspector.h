#pragma once

#include <map>
#include <string>
#include <vector>

#include "runner/protocol/channel.h"
#include "runner/worker/checks/dry_run.h"
#include "runner/worker/data/data_cache.h"

namespace packrun::worker {

/// Finds out on the CPU, before anything runs, whether a job's data, model and weights fit.
class Inspector {
 public:
  /// The data that it loads stays in `data`, for the jobs.
  Inspector(Channel& channel, DataCache& data) : channel_(&channel), data_(&data) {}

  Inspection inspect(const Inspect& question);

 private:
  /// Runs one part of the inspection. An error is added to `issues`, at `key` unless it names
  /// another.
  void attempt(const std::string& key, std::vector<SettingIssue>& issues,
               const std::function<void()>& part);
  const ModelReport& report_on_model(const Settings& settings, const JobPlan& plan,
                                     const Dataset& dataset, bool must_be_causal);

  Channel* channel_;
  DataCache* data_;
  std::map<std::string, std::vector<SettingIssue>> broken_datasets_;
  std::map<std::string, ModelReport> models_;
};

}  // namespace packrun::worker
