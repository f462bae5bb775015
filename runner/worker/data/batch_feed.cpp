#include "runner/worker/data/batch_feed.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <deque>
#include <future>
#include <thread>

#include "runner/worker/data/python_batches.h"
#include "runner/worker/device/capture_lock.h"
#include "runner/worker/device/helper_thread.h"
#include "runner/worker/plan/stopwatch.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

// Libraries pick kernels by a pointer's alignment. Each batch of a group starts on the allocator's
// own boundary, so that grouping changes no result.
constexpr int64_t kAlignedElements = 128;
constexpr int kMostMixedBatches = 128;  // in one gather()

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

/// Gathers straight from a split that is on the device.
class ResidentFeed final : public BatchFeed {
 public:
  ResidentFeed(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan, Phase phase)
      : BatchFeed(data, plan, phase, data->resident[plan.at(phase).split]) {}

  bool streams() const override { return false; }
  bool is_ready() override { return true; }
  void stage() override {}
  double supply_seconds() const override { return 0; }
};

/// Helper threads read a few batches ahead, and each is copied to the same place on the device.
class StreamedFeed final : public BatchFeed {
 public:
  StreamedFeed(const std::shared_ptr<const PlacedData>& data, const JobPlan& plan, Phase phase,
               at::Device device)
      : BatchFeed(
            data, plan, phase,
            data->host->allocate(plan.at(phase).split, plan.at(phase).order.batch_size, device)) {
    for (const at::Tensor& field : source_) {
      field.zero_();  // a job's timed copy runs without staging
    }
    const DataDescription& description = data->host->description();
    if (const DataLoader& loader = description.loaders[plan_.split]; loader.streams) {
      python_ = std::make_shared<const PythonBatches>(*data->host, plan_.split);
      const int64_t bytes = description.sample_bytes(plan_.split) * plan_.order.batch_size;
      read_ahead_count_ = loader.is_sequential
                              ? 1
                              : std::clamp<int64_t>(kBytesReadAhead / bytes, 2, python_readers());
    }
  }

  bool streams() const override { return true; }
  double supply_seconds() const override {
    return read_seconds_ / static_cast<double>(read_ahead_count_);
  }

  bool is_ready() override {
    while (std::ssize(read_ahead_) < read_ahead_count_ && batches_requested_ < plan_.batches) {
      read_ahead_.push_back(
          readers().run([host = data_->host, python = python_, plan = plan_,
                         batch = batches_requested_++, pin = !source_.front().is_cpu()] {
            return read(*host, python.get(), plan, batch, pin);
          }));
    }
    return is_done(read_ahead_.front());
  }

  void stage() override {
    is_ready();
    const auto [batch, seconds] = read_ahead_.front().get();
    read_seconds_ = seconds;
    read_ahead_.pop_front();
    whole_ = batch.whole;
    for (size_t index = 0; index < batch.fields.size(); ++index) {
      const at::Tensor& field = batch.fields[index];
      source_[index].narrow(0, 0, field.size(0)).copy_(field, /*non_blocking=*/true);
    }
  }

  void seek(int64_t batch) override {
    BatchFeed::seek(batch);
    read_ahead_.clear();
    batches_requested_ = batch;
  }

 private:
  static constexpr int kBatchesReadAhead = 4;
  static constexpr int64_t kBytesReadAhead = int64_t{256} << 20;

  struct Batch {
    HostBatch content;
    double read_seconds = 0;
  };

  /// Each only waits for a process.
  static int python_readers() {
    constexpr int kMost = 32;
    return std::clamp<int>(static_cast<int>(std::thread::hardware_concurrency()), 2, kMost);
  }

  HelperThreads& readers() const {
    if (python_) {
      static HelperThreads waiters(python_readers());
      return waiters;
    }
    static HelperThreads threads(kBatchesReadAhead);
    return threads;
  }

  static Batch read(const Dataset& dataset, const PythonBatches* python, const PhasePlan& plan,
                    int64_t batch, bool pin) {
    const Stopwatch watch;
    const kernels::SampleOrder& order = plan.order;
    const at::Tensor samples = at::empty({order.rows_in(batch)}, at::kLong);
    for (int64_t row = 0; row < samples.numel(); ++row) {
      samples.data_ptr<int64_t>()[row] = order.sample_at(batch, row);
    }
    Batch result{python != nullptr
                     ? python->read(samples, order.seed, batch / order.batches_per_pass())
                     : HostBatch{dataset.read(plan.split, samples)},
                 watch.seconds()};
    if (pin) {
      const std::shared_lock not_during_check(capture_check_mutex());
      for (at::Tensor& field : result.content.fields) {
        field = field.pin_memory();
      }
    }
    return result;
  }

  std::shared_ptr<const PythonBatches> python_;
  int64_t read_ahead_count_ = kBatchesReadAhead;
  std::deque<std::future<Batch>> read_ahead_;
  int64_t batches_requested_ = 0;
  double read_seconds_ = 0;
};

}  // namespace

std::unique_ptr<BatchFeed> make_feed(const std::shared_ptr<const PlacedData>& data,
                                     const JobPlan& plan, Phase phase, at::Device device) {
  if (!data->resident[plan.at(phase).split].empty()) {
    return std::make_unique<ResidentFeed>(data, plan, phase);
  }
  return std::make_unique<StreamedFeed>(data, plan, phase, device);
}

BatchFeed::BatchFeed(std::shared_ptr<const PlacedData> data, const JobPlan& plan, Phase phase,
                     Dataset::Chunk source)
    : data_(std::move(data)),
      plan_(plan.at(phase)),
      source_(std::move(source)),
      fields_(data_->host->description().fields(plan_.split)),
      transform_(make_transform(*data_, plan, phase)),
      position_(at::zeros({1}, source_.front().options().dtype(at::kLong))) {
  if (phase == Phase::training && plan.mixup_alpha > 0) {
    mixup_alpha_ = plan.mixup_alpha;
    own_shares_ = at::zeros({kMostMixedBatches}, position_.options().dtype(at::kFloat));
  }
  // The input is gathered twice, so that a model which changes it in place leaves the target alone.
  if (const DataDescription& description = data_->host->description();
      description.target_is_input) {
    const FieldDescription* input = description.find_input(kInputName);
    fields_.emplace_back(*input).name = kTargetName;
    source_.push_back(at::Tensor(source_[input - description.inputs.data()]));
  }
}

std::vector<at::Tensor> BatchFeed::make_room(int count, int64_t rows, Fields left_out) const {
  std::vector<at::Tensor> room;
  room.reserve(fields_.size());
  for (const FieldDescription& field : fields_) {
    const int64_t elements = left_out[room.size()] ? 0 : rows * field.elements();
    const int64_t stride = (elements + kAlignedElements - 1) / kAlignedElements * kAlignedElements;
    room.push_back(at::empty(
        {count, stride},
        position_.options().dtype(field.storage == Storage::integers ? at::kLong : at::kFloat)));
  }
  return room;
}

kernels::Gather BatchFeed::plan_gather(int count, int64_t rows,
                                       const std::vector<at::Tensor>& room) const {
  kernels::Gather gather{
      .order = plan_.order,
      .first_batch = position(),
      .batches = count,
      .rows = static_cast<int>(rows),
      .source_is_batch = streams(),
      .transform = transform_,
      .mixup_alpha = mixup_alpha_,
      .own_shares = own_shares_.defined() ? own_shares_.data_ptr<float>() : nullptr,
      .field_count = static_cast<int>(fields_.size())};
  if (const at::Tensor& source_rows = data_->resident_rows[plan_.split]; source_rows.defined()) {
    gather.source_rows = source_rows.const_data_ptr<int32_t>();
  }
  for (size_t index = 0; index < fields_.size(); ++index) {
    const FieldDescription& field = fields_[index];
    const bool is_input = field.name == kInputName ||
                          (field.name == kTargetName && data_->host->description().target_is_input);
    const int elements = room[index].numel() > 0 ? static_cast<int>(field.elements()) : 0;
    gather.fields[index] = {source_[index].const_data_ptr(),
                            room[index].data_ptr(),
                            field.storage,
                            elements,
                            room[index].size(1),
                            is_input};
  }
  return gather;
}

std::vector<sdk::Tensors> BatchFeed::gather(const kernels::Kernels& kernels, int count,
                                            int64_t rows, Fields left_out) const {
  TORCH_INTERNAL_ASSERT(!own_shares_.defined() || count <= kMostMixedBatches);
  const std::vector<at::Tensor> room = make_room(count, rows, left_out);
  kernels.run(plan_gather(count, rows, room));
  std::vector<sdk::Tensors> batches(static_cast<size_t>(count));
  for (size_t index = 0; index < fields_.size(); ++index) {
    const FieldDescription& field = fields_[index];
    for (int batch = 0; batch < count; ++batch) {
      if (left_out[index]) {
        batches[batch].add(field.name, {});
        continue;
      }
      const at::Tensor numbers = room[index][batch].narrow(0, 0, rows * field.elements());
      // variable_data() lets a model change one batch in place without autograd suspecting all.
      batches[batch].add(field.name, index == 0 && whole_.defined()
                                         ? whole_
                                         : numbers.view(sizes_for(rows, field)).variable_data());
    }
  }
  return batches;
}

at::Tensor BatchFeed::gather_field(const kernels::Kernels& kernels, size_t field, int batch,
                                   int64_t rows) const {
  const std::vector<at::Tensor> room = make_room(1, rows, Fields().set().reset(field));
  const at::Tensor position = batch > 0 ? position_.add(batch) : position_;
  kernels::Gather gather = plan_gather(1, rows, room);
  gather.first_batch = position.const_data_ptr<int64_t>();
  kernels.run(gather);
  const at::Tensor numbers = room[field][0].narrow(0, 0, rows * fields_[field].elements());
  return numbers.view(sizes_for(rows, fields_[field])).variable_data();
}

}  // namespace packrun::worker
