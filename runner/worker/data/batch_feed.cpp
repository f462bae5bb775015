#include "runner/worker/data/batch_feed.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "runner/worker/data/streamed_feed.h"

namespace packrun::worker {
namespace {

using kernels::Storage;

// Libraries pick kernels by a pointer's alignment. Each batch of a group starts on the allocator's
// own boundary, so that grouping changes no result.
constexpr int64_t kAlignedElements = 128;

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

}  // namespace

std::unique_ptr<BatchFeed> make_feed(const std::shared_ptr<const PlacedData>& data,
                                     const JobPlan& plan, Phase phase, at::Device device) {
  if (data->is_resident) {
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
  // The input is gathered twice, so that a model which changes it in place leaves the target alone.
  if (const DataDescription& description = data_->host->description();
      description.target_is_input) {
    const FieldDescription* input = description.find_input(kInputName);
    fields_.emplace_back(*input).name = kTargetName;
    source_.push_back(at::Tensor(source_[input - description.inputs.data()]));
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

}  // namespace packrun::worker
