#pragma once

#include <optional>

#include "runner/worker/steps/loss.h"
#include "runner/worker/steps/optimizer.h"
#include "runner/worker/steps/steps.h"

namespace packrun::worker {

/// The model's forward(), a loss, LibTorch's backward pass and a built-in optimizer.
class AutogradSteps : public Steps {
 public:
  using OnBranch = std::function<void(int64_t)>;

  AutogradSteps(LoadedJob& job, at::Device device);

  StepTraits traits() const override { return {.method = method_}; }
  sdk::Tensors run(const Segment& segment, Lane& lane) override;
  void describe(Profile& profile) const override { profile.streams = streams_; }

  void use_averaged_weights(bool is_wanted) override;
  void set_plateau_factor(double factor) override;

  void rewind() override;
  void add_to(Snapshot& snapshot) const override;
  void resume(const CheckpointHeader& header) override;

  /// The model's part of a step, and nothing else.
  sdk::Tensors try_forward(Phase phase, sdk::Tensors batch, const OnBranch& on_branch);

 protected:
  virtual std::vector<sdk::Tensors> gather(const Segment& segment, Lane& lane);
  /// Of the batch at that offset in the segment. The loss gets `batch` as this leaves it.
  virtual sdk::Tensors forward(sdk::Tensors& batch, int offset, const OnBranch& on_branch);

  const Loss& loss() const { return loss_; }
  const Optimizer& optimizer() const { return optimizer_.value(); }

 private:
  Loss loss_;
  std::string_view method_;
  std::optional<Optimizer> optimizer_;  ///< if the job trains, and not through Python
  int streams_ = 1;                     ///< the most on which the model's branches have run
};

}  // namespace packrun::worker
