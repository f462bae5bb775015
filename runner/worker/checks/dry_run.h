// Builds a job's model on the CPU, and tries it on a few samples.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/weights/weights.h"
#include "runner/worker/data/dataset.h"
#include "runner/worker/plan/job_plan.h"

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

struct ModelReport {
  std::vector<SettingIssue> issues;
  std::optional<std::vector<formats::WantedTensor>> state;  ///< if it could be built
  bool has_fixed_weights = false;
  bool is_capturable = true;
  bool has_classes_first = false;    ///< for JobPlan
  std::vector<std::string> metrics;  ///< of `train` and `val`, if it could be tried
  std::string loss;
  std::vector<LearntTensor> learnt;
  bool suits_channels_last = false;
  bool is_compilable = false;
  double repaid_per_step = 0;  ///< as in Inspection
};

/// Throws at the model's first fault, and leaves in `report` what it had found until then.
void dry_run(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
             bool must_be_causal, ModelReport& report);

}  // namespace packrun::worker
