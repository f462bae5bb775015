#pragma once

#include <optional>

#include "runner/worker/steps/loss.h"
#include "runner/worker/steps/optimizer.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// The model's forward(), a loss, LibTorch's backward pass and a built-in optimizer.
class AutogradSteps : public Steps {
 public:
  AutogradSteps(LoadedJob& job, at::Device device);

  StepTraits traits() const override { return {}; }
  sdk::Tensors run(const Segment& segment, Lane& lane) override;
  void describe(Profile& profile) const override { profile.streams = streams_; }

  void use_averaged_weights(bool is_wanted) override;
  void set_plateau_factor(double factor) override;

  void rewind() override;
  void add_to(Snapshot& snapshot) const override;
  void resume(const CheckpointHeader& header) override;

 protected:
  const Loss& loss() const { return loss_; }
  const Optimizer& optimizer() const { return optimizer_.value(); }

 private:
  Loss loss_;
  std::optional<Optimizer> optimizer_;  ///< if the job trains, and not through Python
  int streams_ = 1;                     ///< the most on which the model's branches have run
};

}  // namespace packrun::worker
