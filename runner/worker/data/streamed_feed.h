#pragma once

#include <deque>
#include <future>

#include "runner/worker/data/batch_feed.h"

namespace packrun::worker {

/// Helper threads read a few batches ahead, and each is copied to the same place on the device.
class StreamedFeed final : public BatchFeed {
 public:
  StreamedFeed(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan, Phase phase,
               at::Device device);

  bool streams() const override { return true; }
  bool is_ready() override;
  void stage() override;
  double supply_seconds() const override { return read_seconds_ / kBatchesReadAhead; }
  void seek(int64_t batch) override;

 private:
  static constexpr int kBatchesReadAhead = 4;

  struct Batch {
    Dataset::Chunk fields;
    double read_seconds = 0;
  };

  static Batch read(const Dataset& dataset, const PhasePlan& plan, int64_t batch, bool pin);

  std::deque<std::future<Batch>> read_ahead_;
  int64_t batches_requested_ = 0;
  double read_seconds_ = 0;
};

}  // namespace packrun::worker
