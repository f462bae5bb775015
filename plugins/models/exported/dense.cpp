#include "plugins/models/exported/dense.h"

#include <algorithm>
#include <map>
#include <utility>

namespace packrun::exported {
namespace {

/// False if the call has the argument, and not as that type. `value` is its default.
template <typename Type>
bool read_argument(const Call& call, std::string_view name, Type& value) {
  const auto found = std::ranges::find(call.arguments, name, &NamedArgument::name);
  if (found == call.arguments.end()) {
    return true;
  }
  const Type* given = std::get_if<Type>(&found->argument.value);
  value = given != nullptr ? *given : value;
  return given != nullptr;
}

template <typename Type>
bool has_argument(const Call& call, std::string_view name, const Type& wanted, Type otherwise) {
  return read_argument(call, name, otherwise) && otherwise == wanted;
}

/// Empty if the call is none that can be fused.
std::string activation_of(const Call& call) {
  static const std::map<std::string_view, std::string> names{
      {"aten.relu.default", "relu"},       {"aten.relu_.default", "relu"},
      {"aten.tanh.default", "tanh"},       {"aten.gelu.default", "gelu"},
      {"aten.sigmoid.default", "sigmoid"}, {"aten.silu.default", "silu"},
      {"aten.silu_.default", "silu"}};
  const auto found = names.find(call.op);
  return found != names.end() && has_argument<std::string>(call, "approximate", "none", "none")
             ? found->second
             : "";
}

class ChainReader {
 public:
  ChainReader(const Program& program, const Frame& stored) : program_(program), stored_(stored) {}

  std::vector<sdk::DenseLayer> read() && {
    Slot value = program_.inputs.front().slot;
    for (const Call& call : program_.calls) {
      if (call.op == "aten.sym_size.int") {
        continue;
      }
      const Context& context = call.context;
      if (context.grad_enabled.has_value() || context.autocast || context.condition) {
        return {};
      }
      if (counts_batch(call)) {
        continue;
      }
      const Slot* input =
          call.arguments.empty() ? nullptr : std::get_if<Slot>(&call.arguments[0].argument.value);
      if (input == nullptr || *input != value || call.results.size() != 1 ||
          call.results[0].slots.size() != 1 || !add(call)) {
        return {};
      }
      value = call.results[0].slots[0];
    }
    return value == program_.outputs.front().slot && !counter_.defined()
               ? layers_
               : std::vector<sdk::DenseLayer>();
  }

 private:
  /// Undefined unless the argument is a stored tensor of that role.
  at::Tensor stored(const Call& call, std::string_view name, Role role) const {
    Slot slot = kDeviceSlot;
    read_argument(call, name, slot);
    const auto found = std::ranges::find(program_.tensors, slot, &StoredTensor::slot);
    return found != program_.tensors.end() && found->role == role
               ? stored_[index_of(slot)].toTensor()
               : at::Tensor();
  }

  /// A batch norm does so just before it normalizes.
  bool counts_batch(const Call& call) {
    if (call.op != "aten.add_.Tensor" || counter_.defined() ||
        !has_argument<int64_t>(call, "other", 1, 0) ||
        !has_argument<int64_t>(call, "alpha", 1, 1)) {
      return false;
    }
    counter_ = stored(call, "self", Role::buffer);
    return counter_.defined();
  }

  bool add(const Call& call) {
    if (call.op == "aten.linear.default") {
      layers_.push_back(
          {stored(call, "weight", Role::parameter), stored(call, "bias", Role::parameter), ""});
      return layers_.back().weight.defined() &&
             (layers_.back().bias.defined() || has_argument<std::monostate>(call, "bias", {}, {}));
    }
    if (call.op == "aten.dropout.default" || call.op == "aten.dropout_.default") {
      return has_argument(call, "p", 0.0, 1.0) ||
             (!layers_.empty() && layers_.back().dropout == 0 &&
              has_argument(call, "train", true, false) &&
              read_argument(call, "p", layers_.back().dropout));
    }
    if (call.op == "aten.flatten.using_ints" || call.op == "aten.view.default" ||
        call.op == "aten.reshape.default") {
      return true;
    }
    if (layers_.empty() || !layers_.back().activation.empty()) {
      return false;
    }
    sdk::DenseLayer& layer = layers_.back();
    layer.activation = activation_of(call);
    if (layer.dropout > 0) {
      return layer.activation == "relu";  // which gives the same before and after dropout
    }
    return !layer.activation.empty() || (layer.norm.kind.empty() && read_norm(call, layer.norm));
  }

  bool read_norm(const Call& call, sdk::DenseNorm& norm) {
    norm.weight = stored(call, "weight", Role::parameter);
    norm.bias = stored(call, "bias", Role::parameter);
    if (call.op == "aten.layer_norm.default") {
      norm.kind = "layer";
      return read_argument(call, "eps", norm.eps);
    }
    norm.kind = "batch";
    norm.running_mean = stored(call, "running_mean", Role::buffer);
    norm.running_var = stored(call, "running_var", Role::buffer);
    norm.num_batches_tracked = std::exchange(counter_, {});
    return call.op == "aten.batch_norm.default" && has_argument(call, "training", true, false) &&
           read_argument(call, "eps", norm.eps) && read_argument(call, "momentum", norm.momentum);
  }

  const Program& program_;
  const Frame& stored_;
  std::vector<sdk::DenseLayer> layers_;
  at::Tensor counter_;  ///< of a batch norm that is yet to come
};

}  // namespace

std::vector<sdk::DenseLayer> find_dense_layers(const Program& program, const Frame& stored) {
  if (program.inputs.size() != 1 || program.outputs.size() != 1) {
    return {};
  }
  return ChainReader(program, stored).read();
}

}  // namespace packrun::exported
