#pragma once

#include <map>
#include <memory>
#include <optional>

#include "runner/worker/data/batch_feed.h"
#include "runner/worker/plan/timeline.h"
#include "runner/worker/plugin_host/plugin_model.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/steps/fused_mlp_steps.h"
#include "runner/worker/steps/loss.h"
#include "runner/worker/steps/optimizer.h"
#include "runner/worker/steps/split_metrics.h"

namespace packrun::worker {

/// A job whose data and model are on its device.
struct LoadedJob {
  std::shared_ptr<const PlacedData> data;
  JobPlan plan;
  PluginModel model;
  std::optional<Fusion> fusion = {};
  double load_seconds = 0;  ///< of the model and its weights
};

/// A job's arithmetic, and all the state on the device that it changes. The job's lane must be
/// entered for every call.
class AutogradSteps {
 public:
  /// `job` must outlive it.
  AutogradSteps(LoadedJob& job, at::Device device);
  AutogradSteps(const AutogradSteps&) = delete;
  AutogradSteps& operator=(const AutogradSteps&) = delete;
  ~AutogradSteps() = default;

  /// Queues a segment's steps, and returns the outputs of the last. Everything that differs from
  /// one call to the next is read on the device, so a call can be captured and replayed.
  sdk::Tensors run(const Segment& segment, Lane& lane);
  /// The most streams on which the model's branches have run.
  int streams() const { return streams_; }

  /// Back to the first batch, with no sums and no optimizer state. The weights stay.
  void rewind();

  void add_to(Snapshot& snapshot) const;
  void resume(const CheckpointHeader& bookmark);

  BatchFeed& feed(Phase phase) { return feeds_.at(phase); }
  const Loss& objective() const { return objective_; }

  /// Null if the phase has no `metrics` to work out.
  const SplitMetrics* grader(Phase phase) const;
  int64_t grader_bytes() const;

  /// A row of Loss::kSumCount for each phase.
  const at::Tensor& sums() const { return sums_; }
  at::Tensor sums(Phase phase) const { return sums_[static_cast<int64_t>(phase)]; }

 private:
  LoadedJob* job_;
  std::map<Phase, BatchFeed> feeds_;
  Loss objective_;
  std::map<Phase, SplitMetrics> graders_;
  std::optional<Optimizer> optimizer_;
  at::Tensor sums_;
  std::optional<FusedSteps> fused_;
  int streams_ = 1;
};

}  // namespace packrun::worker
