#include "runner/worker/running/operator_trace.h"

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <array>
#include <bit>

#include "runner/worker/kernels/sample_order.h"
#include "runner/worker/plugin_host/python_object.h"
#include "runner/worker/running/host_constants.h"

namespace packrun::worker {
namespace {

// What they return, or its size, comes from the device's numbers.
constexpr std::array<std::string_view, 10> kWaitingOperators{"aten::_local_scalar_dense",
                                                             "aten::nonzero",
                                                             "aten::masked_select",
                                                             "aten::_unique",
                                                             "aten::_unique2",
                                                             "aten::unique_dim",
                                                             "aten::unique_consecutive",
                                                             "aten::bincount",
                                                             "aten::equal",
                                                             "aten::_linalg_check_errors"};
constexpr size_t kLargestHostConstant = 1024;

thread_local OperatorTrace* current_trace = nullptr;

/// Autograd's nodes are reported too, around their operators.
bool is_operator(std::string_view name) {
  return name.find("::") != std::string_view::npos && !name.starts_with("autograd::");
}

template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined() && value.toTensor().has_storage()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      for_each_tensor(item, visit);
    }
  }
}

bool is_on(c10::Device device, const c10::IValue& value) {
  bool is_found =
      value.isDevice() && value.toDevice().type() == device.type() && value.toDevice() != c10::kCPU;
  for_each_tensor(value, [&](const at::Tensor& each) { is_found |= each.device() == device; });
  return is_found;
}

/// The fake tensors with which torch.compile traces name a device, and have no memory.
bool has_numbers_on_host(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.storage().device().is_cpu() &&
         tensor.storage().data() != nullptr;
}

}  // namespace

OperatorTrace::OperatorTrace(c10::Device device)
    : device_(device),
      handle_(at::addThreadLocalCallback(
          at::RecordFunctionCallback(
              [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
                if (current_trace != nullptr && is_operator(call.name())) {
                  current_trace->start(call);
                }
                return nullptr;
              },
              [](const at::RecordFunction& call, at::ObserverContext* /*context*/) {
                if (current_trace != nullptr && is_operator(call.name())) {
                  current_trace->end(call);
                }
              })
              .needsInputs(true)
              .needsOutputs(true)
              .scopes({at::RecordScope::FUNCTION}))) {
  current_trace = this;
}

OperatorTrace::~OperatorTrace() {
  current_trace = nullptr;
  at::removeCallback(handle_);
}

void OperatorTrace::start(const at::RecordFunction& call) {
  const bool is_outermost = depth_++ == 0;
  if (obstacle_.empty()) {
    note_obstacle(call.name(), call.inputs());
  }
  const auto uses_device = [&](const c10::IValue& value) { return is_on(device_, value); };
  if (is_outermost && std::ranges::any_of(call.inputs(), uses_device)) {
    add(std::hash<std::string_view>()(call.name()));
    for (const c10::IValue& value : call.inputs()) {
      add(value);
    }
  }
}

void OperatorTrace::end(const at::RecordFunction& call) {
  --depth_;
  const auto is_on_device = [&](const c10::IValue& value) { return is_on(device_, value); };
  if (std::ranges::none_of(call.outputs(), is_on_device)) {
    return;
  }
  // Also of inner operators, whose results autograd may keep for the backward pass.
  for (const c10::IValue& value : call.outputs()) {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (const void* storage = tensor.storage().unsafeGetStorageImpl();
          tensor.device() != device_) {
        left_on_host_.try_emplace(storage, tensor.storage());
      } else if (!older_.contains(storage)) {
        made_.insert(storage);
      }
    });
  }
}

void OperatorTrace::note_obstacle(std::string_view name,
                                  c10::ArrayRef<const c10::IValue> arguments) {
  const auto is_on_device = [&](size_t index) { return is_on(device_, arguments[index]); };
  constexpr size_t kDeviceArgument = 3;
  const bool converts = name == "aten::_to_copy" && arguments[kDeviceArgument].isDevice();
  bool waits = std::ranges::count(kWaitingOperators, name) > 0 && is_on_device(0);
  if (converts || name == "aten::copy_") {
    const bool is_from_device = is_on_device(converts ? 0 : 1);
    const bool is_to_device = is_on_device(converts ? kDeviceArgument : 0);
    waits = is_from_device && !is_to_device;
    if (is_to_device && !is_from_device &&
        !HostConstants::takes(arguments[converts ? 0 : 1].toTensor())) {
      obstacle_ = "copies a large tensor from the host" + current_python_line();
    }
  }
  // The signature would not show that a hook has replaced one.
  if (std::ranges::any_of(arguments, [&](const c10::IValue& value) {
        return value.isTensor() && value.toTensor().defined() &&
               value.toTensor().layout() != at::kStrided && value.toTensor().device() == device_;
      })) {
    obstacle_ = "uses a sparse tensor" + current_python_line();
  }
  if (waits) {
    obstacle_ = "waits for a value from the GPU" + current_python_line();
  }
}

void OperatorTrace::add(uint64_t number) {
  signature_ = kernels::mix(signature_, number);
}

void OperatorTrace::add(const c10::IValue& value) {
  if (value.isInt()) {
    add(static_cast<uint64_t>(value.toInt()));
  } else if (value.isDouble()) {
    add(std::bit_cast<uint64_t>(value.toDouble()));
  } else if (value.isBool()) {
    add(value.toBool() ? 1 : 0);
  } else if (value.isString()) {
    add(std::hash<std::string>()(value.toStringRef()));
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      add(item);
    }
  } else {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      for (const int64_t size : tensor.is_nested() ? at::IntArrayRef() : tensor.sizes()) {
        add(static_cast<uint64_t>(size));
      }
      add(static_cast<uint64_t>(tensor.scalar_type()));
      const c10::Storage& storage = tensor.storage();
      if (tensor.device() == device_) {
        add(static_cast<uint64_t>(tensor.storage_offset()) * 2 + (tensor.requires_grad() ? 1 : 0));
        if (!made_.contains(storage.unsafeGetStorageImpl())) {
          add(reinterpret_cast<uint64_t>(storage.data()));
          older_.try_emplace(storage.unsafeGetStorageImpl(), storage);
        }
      } else if (has_numbers_on_host(tensor) && tensor.is_contiguous() &&
                 !left_on_host_.contains(storage.unsafeGetStorageImpl()) &&
                 tensor.nbytes() <= kLargestHostConstant) {
        add(std::hash<std::string_view>()(
            {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()}));
      }
    });
  }
}

}  // namespace packrun::worker
