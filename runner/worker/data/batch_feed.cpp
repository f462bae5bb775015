#include "runner/worker/data/batch_feed.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/helper_thread.h"
#include "runner/worker/plan/stopwatch.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

constexpr size_t kBatchesReadAhead = 4;

// Libraries pick kernels by a pointer's alignment. Each batch of a group starts on the allocator's
// own boundary, so that grouping changes no result.
constexpr int64_t kAlignedElements = 128;

HelperThreads& reader_threads() {
  static HelperThreads threads(4);
  return threads;
}

kernels::InputTransform make_transform(const PlacedData& data, const JobPlan& plan, Phase phase) {
  kernels::InputTransform transform;
  transform.divisor = data.scale.divisor;
  if (data.scale.mean.defined()) {
    transform.mean = data.scale.mean.const_data_ptr<float>();
    transform.deviation = data.scale.deviation.const_data_ptr<float>();
    transform.channels = static_cast<int>(data.scale.mean.numel());
    transform.channel_size = static_cast<int>(data.scale.channel_size);
  }
  if (phase == Phase::training) {
    transform.crop_padding = plan.crop_padding;
    transform.flip = plan.flip;
  }
  if (transform.augments()) {
    const std::vector<int64_t>& shape = data.host->description().find_input(kInputName)->shape;
    transform.height = static_cast<int>(shape[shape.size() - 2]);
    transform.width = static_cast<int>(shape.back());
  }
  return transform;
}

}  // namespace

BatchFeed::BatchFeed(std::shared_ptr<const PlacedData> data, const JobPlan& plan, Phase phase,
                     at::Device device)
    : data_(std::move(data)),
      plan_(plan.at(phase)),
      fields_(data_->host->description().fields(plan_.split)),
      transform_(make_transform(*data_, plan, phase)),
      position_(at::zeros({1}, at::TensorOptions(device).dtype(at::kLong))),
      source_(data_->resident[plan_.split]) {
  for (size_t field = 0; streams() && field < fields_.size(); ++field) {
    source_.push_back(at::zeros(sizes_for(plan_.order.batch_size, fields_[field]),
                                position_.options().dtype(scalar_type_of(fields_[field].storage))));
  }
  // The input is gathered twice, so that a model which changes it in place leaves the target alone.
  if (const DataDescription& description = data_->host->description();
      description.target_is_input) {
    const FieldDescription* input = description.find_input(kInputName);
    fields_.emplace_back(*input).name = kTargetName;
    source_.push_back(at::Tensor(source_[input - description.inputs.data()]));
  }
}

BatchFeed::Batch BatchFeed::read(const Dataset& dataset, const PhasePlan& plan, int64_t batch,
                                 bool pin) {
  const Stopwatch watch;
  const at::Tensor samples = at::empty({plan.order.rows_in(batch)}, at::kLong);
  for (int64_t row = 0; row < samples.numel(); ++row) {
    samples.data_ptr<int64_t>()[row] = plan.order.sample_at(batch, row);
  }
  Dataset::Chunk chunk = dataset.read(plan.split, samples);
  const double seconds = watch.seconds();
  if (pin) {
    const std::shared_lock not_during_check(capture_check_mutex());
    for (at::Tensor& field : chunk) {
      field = field.pin_memory();
    }
  }
  return {std::move(chunk), seconds};
}

bool BatchFeed::is_ready() {
  if (!streams()) {
    return true;
  }
  while (read_ahead_.size() < kBatchesReadAhead && batches_requested_ < plan_.batches) {
    read_ahead_.push_back(reader_threads().run(
        [host = data_->host, plan = plan_, batch = batches_requested_++,
         pin = !position_.is_cpu()] { return read(*host, plan, batch, pin); }));
  }
  return is_done(read_ahead_.front());
}

void BatchFeed::stage() {
  if (!streams()) {
    return;
  }
  is_ready();
  const auto [batch, seconds] = read_ahead_.front().get();
  read_seconds_ = seconds;
  read_ahead_.pop_front();
  for (size_t field = 0; field < batch.size(); ++field) {
    source_[field].narrow(0, 0, batch[field].size(0)).copy_(batch[field], /*non_blocking=*/true);
  }
}

std::vector<at::Tensor> BatchFeed::make_room(int count, int64_t rows) const {
  std::vector<at::Tensor> room;
  room.reserve(fields_.size());
  for (const FieldDescription& field : fields_) {
    const int64_t elements = rows * field.elements();
    const int64_t stride = (elements + kAlignedElements - 1) / kAlignedElements * kAlignedElements;
    room.push_back(at::empty(
        {count, stride},
        position_.options().dtype(field.storage == Storage::integers ? at::kLong : at::kFloat)));
  }
  return room;
}

kernels::Gather BatchFeed::plan_gather(int count, int64_t rows,
                                       const std::vector<at::Tensor>& room) const {
  kernels::Gather gather{.order = plan_.order,
                         .first_batch = position(),
                         .batches = count,
                         .rows = static_cast<int>(rows),
                         .source_is_batch = streams(),
                         .transform = transform_,
                         .field_count = static_cast<int>(fields_.size())};
  for (size_t index = 0; index < fields_.size(); ++index) {
    const FieldDescription& field = fields_[index];
    const bool is_input = field.name == kInputName ||
                          (field.name == kTargetName && data_->host->description().target_is_input);
    gather.fields[index] = {
        source_[index].const_data_ptr(),    room[index].data_ptr(), field.storage,
        static_cast<int>(field.elements()), room[index].size(1),    is_input};
  }
  return gather;
}

std::vector<sdk::Tensors> BatchFeed::gather(const kernels::Kernels& kernels, int count,
                                            int64_t rows) const {
  const std::vector<at::Tensor> room = make_room(count, rows);
  kernels.run(plan_gather(count, rows, room));
  std::vector<sdk::Tensors> batches(static_cast<size_t>(count));
  for (size_t index = 0; index < fields_.size(); ++index) {
    const FieldDescription& field = fields_[index];
    for (int batch = 0; batch < count; ++batch) {
      const at::Tensor numbers = room[index][batch].narrow(0, 0, rows * field.elements());
      // variable_data() lets a model change one batch in place without autograd suspecting all.
      batches[batch].add(field.name, numbers.view(sizes_for(rows, field)).variable_data());
    }
  }
  return batches;
}

void BatchFeed::advance(int count) const {
  position_.add_(count);
}

void BatchFeed::seek(int64_t batch) {
  position_.fill_(batch);
  read_ahead_.clear();
  batches_requested_ = batch;
}

double BatchFeed::supply_seconds() const {
  return read_seconds_ / kBatchesReadAhead;
}

}  // namespace packrun::worker
