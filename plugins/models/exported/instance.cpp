#include "plugins/models/exported/instance.h"

#include <ATen/ops/view_as_complex.h>

#include <algorithm>

#include "formats/arrays/array_tensor.h"
#include "formats/mapped_file.h"
#include "plugins/models/exported/archive.h"
#include "plugins/models/exported/conv_stages.h"
#include "plugins/models/exported/dense.h"
#include "plugins/models/exported/recurrent.h"
#include "plugins/pytorch/file_cache.h"

namespace packrun::exported {
namespace {

at::Tensor view_of(const StoredTensor& stored) {
  const at::Tensor tensor = formats::to_tensor(stored.array);
  return stored.is_complex ? at::view_as_complex(tensor).tensor_data() : tensor;
}

}  // namespace

CompiledFile::CompiledFile(const std::filesystem::path& path)
    : program(formats::parse_file(path, read_archive)),
      precision(program),
      as_saved(compile(program, precision, Mode::as_saved)),
      switched_off(compile(program, precision, Mode::switched_off)),
      staged_as_saved(with_conv_stages(as_saved, program)),
      staged_switched_off(with_conv_stages(switched_off, program)) {}

Instance::Instance(const std::filesystem::path& path, const sdk::Task& task, const Instance* owner)
    : file_(pytorch::load_cached<CompiledFile>(path)),
      fit_(fit_to_task(file_->program, task)),
      has_stages_(task.may_fuse && file_->staged_as_saved),
      stored_(file_->program.slot_count) {
  for (const StoredTensor& stored : file_->program.tensors) {
    if (owner != nullptr && stored.role != Role::constant) {
      borrow(stored, *owner);
    } else if (stored_[index_of(stored.slot)].isNone()) {
      stored_[index_of(stored.slot)] = view_of(stored).set_requires_grad(stored.requires_grad);
    }
  }
}

const Plan& Instance::plan_for(Mode mode) const {
  if (mode == Mode::as_saved) {
    return has_stages_ ? file_->staged_as_saved.value() : file_->as_saved;
  }
  return has_stages_ ? file_->staged_switched_off.value() : file_->switched_off;
}

void Instance::borrow(const StoredTensor& stored, const Instance& owner) {
  const auto& candidates = owner.file_->program.tensors;
  const auto match = std::ranges::find(candidates, stored.name, &StoredTensor::name);
  if (match == candidates.end()) {
    throw std::runtime_error("it is not the model of 'path', which has no tensor '" + stored.name +
                             "'");
  }
  if (match->array.shape != stored.array.shape) {
    throw std::runtime_error("it is not the model of 'path': its '" + stored.name + "' has shape " +
                             formats::shape_text(stored.array.shape) + ", not " +
                             formats::shape_text(match->array.shape));
  }
  stored_[index_of(stored.slot)] = owner.stored_[index_of(match->slot)];
  borrowed_.insert(stored.slot);
}

void Instance::list(Role role, sdk::Tensors& tensors) const {
  for (const StoredTensor& stored : file_->program.tensors) {
    if (stored.role == role && !borrowed_.contains(stored.slot)) {
      tensors.add(stored.name, stored_[index_of(stored.slot)].toTensor());
    }
  }
}

void Instance::copy_to(at::Device device) const {
  std::set<Slot> done = borrowed_;
  for (const StoredTensor& stored : file_->program.tensors) {
    if (done.insert(stored.slot).second) {
      const at::Tensor& tensor = stored_[index_of(stored.slot)].toTensor();
      tensor.set_data(tensor.detach().to(device, file_->precision(tensor.scalar_type()),
                                         /*non_blocking=*/false, /*copy=*/true,
                                         at::MemoryFormat::Contiguous));
    }
  }
  if (borrowed_.empty()) {
    flatten_recurrent_weights(file_->as_saved, stored_);
  }
}

sdk::Tensors Instance::forward(const sdk::Tensors& batch, Mode mode) const {
  const Program& program = file_->program;
  const Plan& plan = plan_for(mode);
  Frame frame = stored_;
  frame[index_of(kDeviceSlot)] = batch.first().device();
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Input& input = program.inputs[i];
    const Feed& feed = fit_.feeds[i];
    const at::Tensor& field = batch[feed.field];
    // A batch may be a view of the dataset, which other jobs read.
    const bool copy = plan.written.contains(input.slot);
    frame[index_of(input.slot)] =
        (feed.shape.empty() ? field : field.reshape(feed.shape))
            .to(file_->precision(scalar_type(input.type)), /*non_blocking=*/false, copy);
  }
  run(plan, frame);
  sdk::Tensors outputs;
  for (const Output& output : program.outputs) {
    outputs.add(output.name, frame[index_of(output.slot)].toTensor());
  }
  return outputs;
}

std::vector<sdk::DenseLayer> Instance::dense_layers() const {
  return find_dense_layers(file_->program, stored_);
}

}  // namespace packrun::exported
