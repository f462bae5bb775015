#pragma once

#include "runner/worker/data/batch_feed.h"
#include "runner/worker/state/shared_memory.h"
#include "runner/worker/trunk/shared_pass.h"
#include "runner/worker/trunk/study.h"

namespace packrun::worker {

/// Less than this of frozen parameters is not worth sharing.
inline constexpr int64_t kLeastSharedBytes = int64_t{1} << 20;

/// Whether the phase's samples are the same in each pass, and come often enough to repay a study.
bool may_keep_features(const JobPlan& plan, const DataDescription& data, Phase phase);

/// Whether training cannot keep them, and yet is long enough to repay a study. Its trunk is then
/// run once for all the jobs that see the same batches.
bool may_share_passes(const JobPlan& plan, const DataDescription& data);

/// At least the batches of training. Jobs of about one length can then have one ring.
int64_t rounded_length(const JobPlan& plan);

/// The most memory that the features of one trunk may take.
int64_t most_feature_bytes(const Device& device);

/// What a worker knows and keeps for its jobs that have one model, equal frozen tensors and the
/// same data. While a job holds it, only the driving thread calls it.
class Trunk {
 public:
  /// Its tables have a row for each sample of the split. Training has none if it shares passes.
  struct Kept : PhaseFindings, FeatureTables {
    int64_t batches_done = 0;
    std::unique_ptr<BatchFeed> feed;  ///< while the tables are being filled
  };

  /// `twin` has the jobs' frozen values, which `digests` tell from any others.
  Trunk(PluginModel twin, std::vector<std::string> digests, std::shared_ptr<SharedMemory> memory);

  /// Null once it has been studied.
  PluginModel* twin() { return twin_ ? &*twin_ : nullptr; }
  /// Reads what study() needs, unless it has. Other threads may have to run for that.
  void read_samples(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan, Lane& lane,
                    at::Device device);
  void study(const TriedForward& forward, const JobPlan& plan, Lane& lane, const Device& device);

  /// Computes the features of one more batch from a job's `state`, and waits for them. Returns
  /// false if all were there.
  bool fill(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan,
            const std::vector<at::Tensor>& state, Lane& lane);

  bool shares_passes() const { return ring_batches_ > 0; }
  /// The one that the job's batches have. A new one takes its frozen tensors from `frozen`, which
  /// may use `lane`.
  std::shared_ptr<SharedPass> find_pass(const std::shared_ptr<const PlacedData>& data,
                                        const JobPlan& plan, const Recording::Sources& frozen,
                                        Lane& lane, IdleLanes& others);

  /// Null if the phase runs the trunk in its steps.
  const Kept* kept(Phase phase) const;
  /// These three are by place in the model's state.
  const std::vector<std::string>& digests() const { return digests_; }
  const std::vector<bool>& is_frozen() const { return is_frozen_; }
  const std::vector<bool>& is_in_features() const { return is_in_features_; }
  SharedMemory& memory() const { return *memory_; }

  /// Of its tables and one ring, or of the twin.
  int64_t held_bytes() const { return held_bytes_ + ring_bytes_; }
  int64_t ring_bytes() const { return ring_bytes_; }
  /// Of the tensors that the features stand in for.
  int64_t skipped_bytes() const { return skipped_bytes_; }

 private:
  std::shared_ptr<FeatureRing> make_ring(const std::string& order) const;

  std::optional<PluginModel> twin_;
  std::vector<std::string> digests_;
  std::shared_ptr<SharedMemory> memory_;
  std::map<Phase, StudiedPhase> samples_;
  std::vector<bool> is_frozen_;
  std::vector<bool> is_in_features_;
  std::map<Phase, Kept> kept_;
  int64_t held_bytes_;
  int64_t skipped_bytes_ = 0;
  bool may_share_passes_ = false;
  int64_t ring_batches_ = 0;
  int64_t ring_bytes_ = 0;
  std::map<std::string, std::weak_ptr<SharedPass>> passes_;  ///< by FeatureRing::order
  std::shared_ptr<FeatureRing> last_ring_;  ///< for jobs that start after its pass has ended
};

/// Equal only for tensors with the same numbers and layout. It waits for the device.
std::string digest_of(const at::Tensor& tensor);

}  // namespace packrun::worker
