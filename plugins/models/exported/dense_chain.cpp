#include "plugins/models/exported/dense_chain.h"

#include <algorithm>
#include <map>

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

}  // namespace

std::vector<DenseSlots> find_dense_chain(const Program& program) {
  if (program.inputs.size() != 1 || program.outputs.size() != 1) {
    return {};
  }
  const auto is_parameter = [&](const Slot* slot) {
    return slot != nullptr && std::ranges::any_of(program.tensors, [&](const StoredTensor& tensor) {
             return tensor.slot == *slot && tensor.role == Role::parameter;
           });
  };
  std::vector<DenseSlots> layers;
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
      layers.push_back({*weight, *bias, ""});
    } else if (!layers.empty() && layers.back().activation.empty() &&
               !activation_of(call).empty()) {
      layers.back().activation = activation_of(call);
    } else if (!keeps_numbers_in_order(call)) {
      return {};
    }
  }
  return value == program.outputs.front().slot ? layers : std::vector<DenseSlots>();
}

}  // namespace packrun::exported
