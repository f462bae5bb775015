#include "plugins/models/exported/instance.h"

#include <ATen/ops/view_as_complex.h>

#include <algorithm>
#include <map>

#include "formats/arrays/array_tensor.h"
#include "formats/mapped_file.h"
#include "plugins/models/exported/archive.h"
#include "plugins/models/exported/recurrent.h"
#include "plugins/pytorch/file_cache.h"

namespace packrun::exported {
namespace {

template <typename Type>
const Type* argument(const Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments, name, &NamedArgument::name);
  return found == call.arguments.end() ? nullptr : std::get_if<Type>(&found->argument.value);
}

/// Empty if the call is none that can be fused.
std::string activation_of(const Call& call) {
  static const std::map<std::string_view, std::string> names{
      {"aten.relu.default", "relu"},       {"aten.relu_.default", "relu"},
      {"aten.tanh.default", "tanh"},       {"aten.gelu.default", "gelu"},
      {"aten.sigmoid.default", "sigmoid"}, {"aten.silu.default", "silu"},
      {"aten.silu_.default", "silu"}};
  const auto found = names.find(call.op);
  const auto* approximation = argument<std::string>(call, "approximate");
  return found == names.end() || (approximation != nullptr && *approximation != "none")
             ? ""
             : found->second;
}

bool keeps_numbers_in_order(const Call& call) {
  const auto* dropped = argument<double>(call, "p");
  return call.op == "aten.flatten.using_ints" || call.op == "aten.view.default" ||
         call.op == "aten.reshape.default" ||
         (call.op == "aten.dropout.default" && dropped != nullptr && *dropped == 0);
}

at::Tensor view_of(const StoredTensor& stored) {
  const at::Tensor tensor = formats::to_tensor(stored.array);
  return stored.is_complex ? at::view_as_complex(tensor).tensor_data() : tensor;
}

}  // namespace

CompiledFile::CompiledFile(const std::filesystem::path& path)
    : program(formats::parse_file(path, read_archive)),
      precision(program),
      as_saved(compile(program, precision, Mode::as_saved)),
      switched_off(compile(program, precision, Mode::switched_off)) {}

Instance::Instance(const std::filesystem::path& path, const sdk::Task& task, const Instance* owner)
    : file_(pytorch::load_cached<CompiledFile>(path)),
      fit_(fit_to_task(file_->program, task)),
      stored_(file_->program.slot_count) {
  for (const StoredTensor& stored : file_->program.tensors) {
    if (owner != nullptr && stored.role != Role::constant) {
      borrow(stored, *owner);
    } else if (stored_[index_of(stored.slot)].isNone()) {
      stored_[index_of(stored.slot)] = view_of(stored).set_requires_grad(stored.requires_grad);
    }
  }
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
  const Plan& plan = mode == Mode::as_saved ? file_->as_saved : file_->switched_off;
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
  const Program& program = file_->program;
  if (program.inputs.size() != 1 || program.outputs.size() != 1) {
    return {};
  }
  const auto is_parameter = [&](const Slot* slot) {
    return slot != nullptr && std::ranges::any_of(program.tensors, [&](const StoredTensor& tensor) {
             return tensor.slot == *slot && tensor.role == Role::parameter;
           });
  };
  std::vector<sdk::DenseLayer> layers;
  Slot value = program.inputs.front().slot;
  for (const Call& call : program.calls) {
    if (call.op == "aten.sym_size.int") {
      continue;
    }
    const Slot* input =
        call.arguments.empty() ? nullptr : std::get_if<Slot>(&call.arguments[0].argument.value);
    const Context& context = call.context;
    if (input == nullptr || *input != value || call.results.size() != 1 ||
        call.results[0].slots.size() != 1 || context.grad_enabled.has_value() || context.autocast ||
        context.condition) {
      return {};
    }
    value = call.results[0].slots[0];
    const Slot* weight = argument<Slot>(call, "weight");
    const Slot* bias = argument<Slot>(call, "bias");
    if (call.op == "aten.linear.default" && is_parameter(weight) && is_parameter(bias)) {
      layers.push_back(
          {stored_[index_of(*weight)].toTensor(), stored_[index_of(*bias)].toTensor(), ""});
    } else if (!layers.empty() && layers.back().activation.empty() &&
               !activation_of(call).empty()) {
      layers.back().activation = activation_of(call);
    } else if (!keeps_numbers_in_order(call)) {
      return {};
    }
  }
  return value == program.outputs.front().slot ? layers : std::vector<sdk::DenseLayer>();
}

}  // namespace packrun::exported
