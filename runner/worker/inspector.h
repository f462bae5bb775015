#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/weights/weights.h"
#include "runner/protocol/channel.h"
#include "runner/worker/checks/first_weights.h"
#include "runner/worker/data/data_cache.h"
#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// Finds out on the CPU, before anything runs, whether a job's data, model and weights fit.
class Inspector {
 public:
  /// The data that it loads stays in `data`, for the jobs.
  Inspector(Channel& channel, DataCache& data) : channel_(&channel), data_(&data) {}

  Inspection inspect(const Inspect& question);

 private:
  /// What building a model and trying it on a few samples showed.
  struct ModelReport {
    std::vector<SettingIssue> findings;
    std::optional<std::vector<formats::WantedTensor>> state;  ///< if it could be built
    bool has_fixed_weights = false;
    std::vector<std::string> metrics;  ///< of `train` and `val`, if it could be tried
    std::string loss;
    std::vector<LearntTensor> learnt;
  };

  /// Runs one part of the inspection. An error is added to `findings`, at `key` unless it names
  /// another.
  void attempt(const std::string& key, std::vector<SettingIssue>& findings,
               const std::function<void()>& part);
  const ModelReport& report_on_model(const Settings& settings, const JobPlan& plan,
                                     const Dataset& dataset, bool must_be_causal);
  static void try_model(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                        bool must_be_causal, ModelReport& report);

  Channel* channel_;
  DataCache* data_;
  std::map<std::string, std::vector<SettingIssue>> broken_datasets_;
  std::map<std::string, ModelReport> models_;
};

}  // namespace packrun::worker
