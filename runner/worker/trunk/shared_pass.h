#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runner/worker/data/batch_feed.h"
#include "runner/worker/device/idle_lanes.h"
#include "runner/worker/plan/timeline.h"
#include "runner/worker/trunk/study.h"

namespace packrun::worker {

struct FeatureTables {
  std::vector<at::Tensor> tables;  ///< for each feature
  at::Tensor row_numbers;          ///< from 0, for a step to gather those of its batch
};

/// The features of recent training batches. Batch `n` lies in the slot `n % batches.size()`.
struct FeatureRing : FeatureTables {
  static constexpr int64_t kNoBatch = -1;

  std::string order;             ///< all that decides what each batch holds
  std::vector<int64_t> batches;  ///< by slot
};

/// Runs a trunk, on a lane of its own, for all the jobs that train on one sequence of batches. Each
/// batch is computed when a job finds it missing from the ring, and always in the same way, so no
/// job's numbers depend on which others there are. Only the driving thread calls it.
class SharedPass {
 public:
  /// `trunk` and `lanes` must outlive it. `frozen` is by place
  /// in the model's state, and nothing may write it. No queued work may be making any of them.
  SharedPass(const PhaseFindings& trunk, std::vector<c10::Storage> frozen,
             std::unique_ptr<BatchFeed> feed, std::shared_ptr<FeatureRing> ring, IdleLanes& lanes);
  SharedPass(const SharedPass&) = delete;
  SharedPass& operator=(const SharedPass&) = delete;
  /// The lanes that it supplied must have done their work.
  ~SharedPass();

  /// Has the segment's features in the ring for what `reader` queues next, before any other call.
  /// Returns how many of its batches were missing. `reader` is then entered.
  int supply(const Upcoming& next, Lane& reader);
  /// For a reader that has done its work.
  void forget(Lane& reader) { reading_.erase(&reader); }

  const FeatureRing& ring() const { return *ring_; }

 private:
  struct Batches {
    int64_t first = 0;
    int64_t end = 0;
  };

  size_t slot_of(int64_t batch) const { return static_cast<size_t>(batch) % marks_.size(); }
  void compute(int64_t batch, int64_t rows, bool uses_graphs);
  void run_trunk(int64_t rows);
  void start_afresh();

  const PhaseFindings* trunk_;
  std::vector<c10::Storage> frozen_;
  std::unique_ptr<BatchFeed> feed_;
  std::shared_ptr<FeatureRing> ring_;
  IdleLanes* lanes_;
  std::unique_ptr<Lane> lane_;
  std::vector<at::Tensor> outputs_;   ///< of one batch, at the address that the graphs write
  std::map<int64_t, Graph> graphs_;   ///< by rows; empty after a warm-up
  std::vector<Lane::Mark> marks_;     ///< by slot: when it has been written
  std::map<Lane*, Batches> reading_;  ///< what each may still have to read
  int64_t next_batch_ = FeatureRing::kNoBatch;  ///< of the feed
};

}  // namespace packrun::worker
