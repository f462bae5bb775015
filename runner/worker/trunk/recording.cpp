#include "runner/worker/trunk/recording.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "runner/worker/state/shared_memory.h"

namespace packrun::worker {
namespace {

/// Each of its numbers once, with the axes in the order of memory.
at::Tensor in_memory_order(at::Tensor tensor) {
  std::vector<int64_t> axes(tensor.dim());
  std::iota(axes.begin(), axes.end(), 0);
  for (const int64_t axis : axes) {
    if (tensor.stride(axis) == 0) {
      tensor = tensor.slice(axis, 0, 1);
    }
  }
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) { return tensor.stride(axis); });
  return tensor.permute(axes);
}

}  // namespace

at::Tensor Recording::Feature::by_sample(const at::Tensor& tensor, int64_t samples) const {
  return in_memory_order(tensor).reshape({outer, samples, -1}).transpose(0, 1);
}

at::Tensor Recording::Feature::laid_out(const at::Tensor& parts) const {
  TensorLayout layout = operand.layout;
  layout.offset = 0;
  if (at::Tensor view = view_of(parts.storage(), layout);
      outer == 1 && view.is_non_overlapping_and_dense()) {
    return view;
  }
  at::Tensor tensor = at::empty_strided(layout.sizes, layout.strides, parts.options());
  const at::Tensor place = in_memory_order(tensor);
  place.copy_(parts.transpose(0, 1).reshape(place.sizes()));
  return tensor;
}

std::vector<int64_t> Recording::Feature::possible_outers(const at::Tensor& tensor,
                                                         int64_t samples) {
  std::vector<int64_t> outers;
  int64_t before = 1;
  const at::Tensor ordered = in_memory_order(tensor);
  for (const int64_t size : ordered.sizes()) {
    if (size % samples == 0) {
      outers.insert(outers.end(), {before, before * size / samples});
    }
    before *= size;
  }
  return outers;
}

std::string Recording::signature_of(const OperatorCall& call,
                                    const std::vector<Operand>& operands) {
  std::ostringstream text;
  text << &call.op().schema();
  for (const c10::IValue& argument : call.arguments()) {
    if (argument.isTensorList() || argument.isOptionalTensorList()) {
      for (const c10::IValue& item : argument.toListRef()) {
        text << (item.isTensor() && item.toTensor().defined() ? 't' : '-');
      }
    } else if (!argument.isTensor()) {
      text << argument;
    } else if (const at::Tensor& tensor = argument.toTensor();
               tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      text << c10::IValue(tensor.item());
    } else {
      text << (tensor.defined() ? 't' : '-');
    }
    text << ';';
  }
  for (const auto& [value, layout] : operands) {
    text << value << at::IntArrayRef(layout.sizes) << at::IntArrayRef(layout.strides)
         << layout.offset << layout.type;
  }
  return text.str();
}

std::vector<bool> Recording::needed_for(const std::vector<size_t>& wanted) const {
  std::vector<bool> is_needed(values.size());
  for (const size_t value : wanted) {
    is_needed[value] = true;
  }
  for (size_t value = values.size(); value-- > 0;) {
    if (is_needed[value] && values[value].call) {
      for (const Operand& operand : calls[*values[value].call].operands) {
        is_needed[operand.value] = true;
      }
    }
  }
  return is_needed;
}

std::vector<at::Tensor> Recording::compute(const std::vector<Operand>& wanted,
                                           const Sources& sources) const {
  const auto plainly = run_operators_plainly();
  const at::NoGradGuard no_gradients;
  std::vector<size_t> wanted_values;
  std::vector<int> uses_left(values.size());
  for (const Operand& operand : wanted) {
    wanted_values.push_back(operand.value);
    ++uses_left[operand.value];
  }
  const std::vector<bool> is_needed = needed_for(wanted_values);
  std::vector<const Call*> program;
  for (const Call& call : calls) {
    if (std::ranges::any_of(call.values, [&](size_t value) { return is_needed[value]; })) {
      program.push_back(&call);
      for (const Operand& operand : call.operands) {
        ++uses_left[operand.value];
      }
    }
  }

  std::vector<c10::Storage> memory(values.size());
  const auto take = [&](const Operand& operand, bool is_written) {
    c10::Storage& held = memory[operand.value];
    if (!held) {
      held = sources(operand.value);
    }
    const bool is_last = --uses_left[operand.value] == 0;
    return view_of(is_last      ? std::exchange(held, {})
                   : is_written ? copy_of(held)
                                : held,
                   operand.layout);
  };
  for (const Call* call : program) {
    c10::Stack stack;
    size_t place = 0;
    for (const c10::IValue& argument : call->arguments) {
      stack.push_back(with_each_tensor(argument, [&](const at::Tensor& /*stand_in*/) {
        const bool is_written = place == 0 && call->is_in_place();
        return take(call->operands[place++], is_written);
      }));
    }
    call->op.callBoxed(stack);
    place = 0;
    for (const c10::IValue& result : stack) {
      with_each_tensor(result, [&](const at::Tensor& tensor) {
        const size_t value = call->values.at(place++);
        if (uses_left[value] > 0) {
          TORCH_CHECK(call->is_in_place() || layout_of(tensor) == values[value].layout,
                      call->op.schema().name(), " gives another layout than it did in the model");
          memory[value] = tensor.storage();
        }
        return tensor;
      });
    }
  }
  std::vector<at::Tensor> results;
  for (const Operand& operand : wanted) {
    results.push_back(take(operand, /*is_written=*/false));
  }
  return results;
}

std::vector<Operand> Recording::feature_operands() const {
  std::vector<Operand> operands;
  for (const Feature& feature : features) {
    operands.push_back(feature.operand);
  }
  return operands;
}

std::vector<at::Tensor> Recording::compute_features(const Sources& sources) const {
  std::vector<at::Tensor> results = compute(feature_operands(), sources);
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = features[index].by_sample(results[index], rows);
  }
  return results;
}

void ValuesInMemory::set(const at::Tensor& tensor, size_t value) {
  const c10::Storage& storage = tensor.storage();
  values_.insert_or_assign(storage.unsafeGetStorageImpl(),
                           std::pair(storage.getWeakStorageImpl(), value));
}

std::optional<size_t> ValuesInMemory::find(const at::Tensor& tensor) const {
  const auto found =
      tensor.has_storage() ? values_.find(tensor.storage().unsafeGetStorageImpl()) : values_.end();
  return found != values_.end() ? std::optional(found->second.second) : std::nullopt;
}

void ValuesInMemory::erase(const at::Tensor& tensor) {
  values_.erase(tensor.storage().unsafeGetStorageImpl());
}

std::multimap<size_t, c10::Storage> ValuesInMemory::living() const {
  std::multimap<size_t, c10::Storage> found;
  for (const auto& entry : values_) {
    if (c10::intrusive_ptr<c10::StorageImpl> storage = entry.second.first.lock()) {
      found.emplace(entry.second.second, std::move(storage));
    }
  }
  return found;
}

bool is_plain(const at::Tensor& tensor) {
  return tensor.has_storage() && !tensor.requires_grad() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor.is_quantized() && !tensor.is_nested() && !tensor._is_zerotensor() &&
         !tensor.has_names() && !tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

bool needs_whole(const OperatorCall& call, const at::Tensor& tensor, bool is_written) {
  const c10::FunctionSchema& schema = call.op().schema();
  const bool may_keep_it = !schema.name().starts_with("aten::") ||
                           schema.name() == "aten::resolve_conj" || schema.name() == "aten::set_";
  return is_written || may_keep_it || !is_plain(tensor);
}

bool only_allocates(const OperatorCall& call) {
  const std::string& name = call.op().schema().name();
  return (name.starts_with("aten::empty") || name.starts_with("aten::new_empty")) &&
         !call.op().schema().is_mutable();
}

}  // namespace packrun::worker
