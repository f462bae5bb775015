#pragma once

#include <packrun/tensors.h>

#include <bitset>
#include <memory>
#include <vector>

#include "runner/worker/data/data_cache.h"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/plan/job_plan.h"

namespace packrun::worker {

/// The batches of one phase of a job. Its position is a counter on the device, so the same
/// captured calls give new batches each time they are replayed.
class BatchFeed {
 public:
  using Fields = std::bitset<kernels::Gather::kMostFields>;

  BatchFeed(const BatchFeed&) = delete;
  BatchFeed& operator=(const BatchFeed&) = delete;
  virtual ~BatchFeed() = default;

  /// Whether batches come one at a time, and each must be staged before it is gathered.
  virtual bool streams() const = 0;
  /// Whether stage() would return at once. It starts reading ahead.
  virtual bool is_ready() = 0;
  /// Queues the copy of the next batch to the device, if it is not there. It cannot be captured.
  virtual void stage() = 0;
  /// How often it can deliver a batch, to judge by the last that was staged.
  virtual double supply_seconds() const = 0;
  virtual void seek(int64_t batch) { position_.fill_(batch); }

  /// The next `count` batches. They cost one kernel, however many there are. A field whose place is
  /// set in `left_out` is undefined.
  std::vector<sdk::Tensors> gather(const kernels::Kernels& kernels, int count, int64_t rows,
                                   Fields left_out = {}) const;
  /// One field of one of those batches, at the start of a storage of its own.
  at::Tensor gather_field(const kernels::Kernels& kernels, size_t field, int batch,
                          int64_t rows) const;
  void advance(int count) const { position_.add_(count); }

  /// With mixup, what the samples of a batch of the last gather() keep of themselves. Else it is
  /// undefined.
  at::Tensor own_share(int batch) const {
    return own_shares_.defined() ? own_shares_[batch] : at::Tensor();
  }

  /// Room for `count` batches: a tensor for each field.
  std::vector<at::Tensor> make_room(int count, int64_t rows, Fields left_out = {}) const;
  /// What gather() has a kernel do. `room` is for at least that many rows.
  kernels::Gather plan_gather(int count, int64_t rows, const std::vector<at::Tensor>& room) const;

  /// On the device: how many batches came before those that gather() gives.
  int64_t* position() const { return position_.data_ptr<int64_t>(); }
  const at::Tensor& position_tensor() const { return position_; }

 protected:
  /// `source` is what batches are gathered from, on the device: the whole split, or one batch.
  BatchFeed(std::shared_ptr<const PlacedData> data, const JobPlan& plan, Phase phase,
            Dataset::Chunk source);

  std::shared_ptr<const PlacedData> data_;
  PhasePlan plan_;
  Dataset::Chunk source_;
  at::Tensor whole_;  ///< stands in for the first field, if batches are whole

 private:
  std::vector<FieldDescription> fields_;
  kernels::InputTransform transform_;
  at::Tensor position_;
  float mixup_alpha_ = 0;
  at::Tensor own_shares_;
};

std::unique_ptr<BatchFeed> make_feed(const std::shared_ptr<const PlacedData>& data,
                                     const JobPlan& plan, Phase phase, at::Device device);

}  // namespace packrun::worker
