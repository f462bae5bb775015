#pragma once

#include <packrun/tensors.h>

#include <string>

#include "runner/job/metric_goal.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// For `save.weights: best`: a copy of the weights that have validated best so far. The device
/// decides which those are, so training never waits for the host. Calls are queued on the lane that
/// is entered.
class BestWeights {
 public:
  /// `steps` must outlive it. `goal` has a direction.
  BestWeights(Steps& steps, const MetricGoal& goal);

  /// What a validation has left on the device.
  struct Scores {
    at::Tensor training_sums;
    int64_t trained_samples = 0;
    at::Tensor validation_sums;
    at::Tensor tally;  ///< of the SplitMetrics, if there are any
  };

  /// Takes the model's weights if they beat the best, or if the metric has been NaN so far. Returns
  /// whether it did, as a tensor on its way to the host.
  at::Tensor consider(const Scores& scores);
  /// Gives the model the best weights.
  void restore() const;

  const sdk::Tensors& tensors() const { return weights_; }
  void add_to(Snapshot& snapshot) const;

 private:
  /// A number that rises and falls with the metric.
  at::Tensor measure(const Scores& scores) const;

  const PluginModel* model_;
  Steps* steps_;
  bool is_of_training_;
  std::string metric_;  ///< without its split
  bool should_rise_;
  sdk::Tensors weights_;
  at::Tensor least_cost_;  ///< the best measure, negated if it should rise
};

}  // namespace packrun::worker
