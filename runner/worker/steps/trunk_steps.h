#pragma once

#include <set>

#include "runner/worker/steps/autograd_steps.h"
#include "runner/worker/trunk/skipping_pass.h"
#include "runner/worker/trunk/trunk.h"

namespace packrun::worker {

/// The steps of a model with frozen tensors. They gather the trunk's features where those are kept
/// or come from a shared pass, and read frozen parameters from the worker's one copy. A write to
/// such a tensor ends both. Until they settle they run what a pass would, so a trial measures that.
class TrunkSteps final : public AutogradSteps {
 public:
  TrunkSteps(LoadedJob& job, const Device& device);
  ~TrunkSteps() override;

  Readiness get_ready(Lane& lane, bool is_probe) override;
  void settle(Lane& lane, IdleLanes& others) override;
  Sharing sharing() const override;
  void stage(const Upcoming& next, Lane& lane) override;
  StepTraits traits() const override;
  sdk::Tensors run(const Segment& segment, Lane& lane) override;
  void rewind() override;
  void resume(const CheckpointHeader& header) override;

 private:
  /// The call of run() that is under way.
  struct Running {
    Segment segment;
    Lane* lane = nullptr;
    const Recording* recording = nullptr;  ///< if its batches were gathered for one
    const FeatureTables* tables = nullptr;
    at::Tensor samples;  ///< each batch's rows in the tables
    SkippingPass* pass = nullptr;
    bool has_written = false;
  };

  std::vector<sdk::Tensors> gather(const Segment& segment, Lane& lane) override;
  sdk::Tensors forward(sdk::Tensors& batch, int offset, const OnBranch& on_branch) override;
  /// Null if the segment's steps run the trunk.
  const FeatureTables* tables_for(const Segment& segment) const;
  void before_write(const at::Tensor& tensor);
  std::set<size_t> places_to_share() const;

  const Device* device_;
  Trunk* trunk_;
  std::vector<at::Tensor> state_;
  ValuesInMemory frozen_;
  std::set<size_t> places_to_share_;
  std::map<size_t, std::shared_ptr<const c10::Storage>> shared_;  ///< by place
  std::string shared_method_;  ///< with all that decides how the pass rounds
  std::shared_ptr<SharedPass> shared_pass_;
  Lane* lane_ = nullptr;  ///< that it supplies
  int64_t supplied_batches_ = 0;
  int64_t missing_batches_ = 0;
  Running running_;
  bool is_stale_ = false;  ///< the features are not those of its tensors any more
  bool was_resumed_ = false;
};

}  // namespace packrun::worker
