#include "runner/worker/data/streamed_feed.h"

#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/helper_thread.h"
#include "runner/worker/plan/stopwatch.h"

namespace packrun::worker {

StreamedFeed::StreamedFeed(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan,
                           Phase phase, at::Device device)
    : BatchFeed(
          data, plan, phase,
          data->host->allocate(plan.at(phase).split, plan.at(phase).order.batch_size, device)) {
  for (const at::Tensor& field : source_) {
    field.zero_();  // a job's timed copy runs without staging
  }
}

StreamedFeed::Batch StreamedFeed::read(const Dataset& dataset, const PhasePlan& plan, int64_t batch,
                                       bool pin) {
  const Stopwatch watch;
  Batch result{dataset.read_batch(plan.split, plan.order, batch), watch.seconds()};
  if (pin) {
    const std::shared_lock not_during_check(capture_check_mutex());
    for (at::Tensor& field : result.fields) {
      field = field.pin_memory();
    }
  }
  return result;
}

bool StreamedFeed::is_ready() {
  static HelperThreads readers(kBatchesReadAhead);
  while (std::ssize(read_ahead_) < kBatchesReadAhead && batches_requested_ < plan_.batches) {
    read_ahead_.push_back(
        readers.run([host = data_->host, plan = plan_, batch = batches_requested_++,
                     pin = !source_.front().is_cpu()] { return read(*host, plan, batch, pin); }));
  }
  return is_done(read_ahead_.front());
}

void StreamedFeed::stage() {
  is_ready();
  const auto [batch, seconds] = read_ahead_.front().get();
  read_seconds_ = seconds;
  read_ahead_.pop_front();
  for (size_t field = 0; field < batch.size(); ++field) {
    source_[field].narrow(0, 0, batch[field].size(0)).copy_(batch[field], /*non_blocking=*/true);
  }
}

void StreamedFeed::seek(int64_t batch) {
  BatchFeed::seek(batch);
  read_ahead_.clear();
  batches_requested_ = batch;
}

}  // namespace packrun::worker
