#pragma once

#include <packrun/tensors.h>

#include <deque>
#include <future>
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
  BatchFeed(std::shared_ptr<const PlacedData> data, const JobPlan& plan, Phase phase,
            at::Device device);

  /// Streamed data comes one batch at a time, and each must be staged before it is gathered.
  bool streams() const { return !data_->is_resident; }

  /// Whether stage() would return at once. It starts reading ahead.
  bool is_ready();
  /// Queues the copy of the next streamed batch to the device. It cannot be captured.
  void stage();

  /// The next `count` batches. They cost one kernel, however many there are.
  std::vector<sdk::Tensors> gather(const kernels::Kernels& kernels, int count, int64_t rows) const;
  void advance(int count) const;

  /// Room for `count` batches: a tensor for each field.
  std::vector<at::Tensor> make_room(int count, int64_t rows) const;
  /// What gather() has a kernel do. `room` is for at least that many rows.
  kernels::Gather plan_gather(int count, int64_t rows, const std::vector<at::Tensor>& room) const;

  /// On the device: how many batches came before those that gather() gives.
  int64_t* position() const { return position_.data_ptr<int64_t>(); }
  void seek(int64_t batch);

  /// How often the readers can deliver a batch, to judge by the last that was staged.
  double supply_seconds() const;

 private:
  struct Batch {
    Dataset::Chunk fields;
    double read_seconds = 0;
  };

  static Batch read(const Dataset& dataset, const PhasePlan& plan, int64_t batch, bool pin);

  std::shared_ptr<const PlacedData> data_;
  PhasePlan plan_;
  std::vector<FieldDescription> fields_;
  kernels::InputTransform transform_;
  at::Tensor position_;
  Dataset::Chunk source_;  ///< the whole split, or the staged batch
  std::deque<std::future<Batch>> read_ahead_;
  int64_t batches_requested_ = 0;
  double read_seconds_ = 0;
};

}  // namespace packrun::worker
