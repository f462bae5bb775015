#pragma once

#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// A LightningModule's own steps, which bring their loss, optimizers and metrics.
class LightningSteps final : public Steps {
 public:
  LightningSteps(LoadedJob& job, at::Device device) : Steps(job, device) {}

  StepTraits traits() const override { return {job().plan.method()}; }
  sdk::Tensors run(const Segment& segment, Lane& lane) override;
  void describe(Profile& /*profile*/) const override {}

  void use_averaged_weights(bool is_wanted) override { python()->use_averaged_weights(is_wanted); }
  void set_plateau_factor(double factor) override { python()->set_plateau_factor(factor); }
};

}  // namespace packrun::worker
