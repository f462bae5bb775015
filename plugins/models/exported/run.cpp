#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include "plugins/models/exported/plan.h"

namespace packrun::exported {
namespace {

using c10::IValue;

class AutocastGuard {
 public:
  AutocastGuard(const Autocast& wanted, at::DeviceType run_device)
      : device_(wanted.device.empty() ? run_device : at::Device(wanted.device).type()),
        was_enabled_(at::autocast::is_autocast_enabled(device_)),
        was_caching_(at::autocast::is_autocast_cache_enabled()),
        old_type_(at::autocast::get_autocast_dtype(device_)) {
    at::autocast::set_autocast_dtype(device_, wanted.type ? scalar_type(*wanted.type) : old_type_);
    at::autocast::set_autocast_enabled(device_, wanted.enabled);
    // A cached cast of a weight would outlive the optimizer's step.
    at::autocast::set_autocast_cache_enabled(false);
  }
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;
  ~AutocastGuard() {
    at::autocast::set_autocast_dtype(device_, old_type_);
    at::autocast::set_autocast_enabled(device_, was_enabled_);
    at::autocast::set_autocast_cache_enabled(was_caching_);
  }

 private:
  at::DeviceType device_;
  bool was_enabled_;
  bool was_caching_;
  at::ScalarType old_type_;
};

IValue call_function(const NumberFunction& function, const std::vector<IValue>& arguments) {
  std::vector<Number> numbers;
  for (const IValue& value : arguments) {
    if (value.isBool()) {
      numbers.emplace_back(value.toBool());
    } else if (value.isDouble()) {
      numbers.emplace_back(value.toDouble());
    } else {
      numbers.emplace_back(value.toScalar().toLong());
    }
  }
  return std::visit([](auto number) { return IValue(number); }, function.apply(numbers));
}

void store(const Result& result, IValue value, Frame& frame) {
  if (!result.is_list) {
    if (!result.slots.empty()) {
      frame[index_of(result.slots[0])] = std::move(value);
    }
    return;
  }
  const auto items = value.toListRef();
  TORCH_CHECK(items.size() == result.slots.size(), "it returned ", items.size(),
              " tensors, and the export has ", result.slots.size());
  for (size_t i = 0; i < items.size(); ++i) {
    frame[index_of(result.slots[i])] = items[i];
  }
}

/// PyTorch checks this in Python. The operator itself would put NaN in the running variance.
void check_batch_norm(const Step& step, const std::vector<IValue>& stack) {
  constexpr size_t kTraining = 5;
  if (stack.size() > kTraining && stack[kTraining].isBool() && stack[kTraining].toBool() &&
      step.name.find("batch_norm") != std::string::npos) {
    const at::Tensor& input = stack.front().toTensor();
    TORCH_CHECK(input.numel() > input.size(1),
                "batch norm cannot train on one value for each channel");
  }
}

void execute(const Step& step, at::DeviceType device, Frame& frame, std::vector<IValue>& stack) {
  std::optional<c10::AutoGradMode> grad_mode;
  std::optional<AutocastGuard> autocast;
  if (step.context.grad_enabled) {
    grad_mode.emplace(*step.context.grad_enabled);
  }
  if (step.context.autocast) {
    autocast.emplace(*step.context.autocast, device);
  }
  stack.clear();
  for (const Operand& operand : step.operands) {
    stack.push_back(operand.evaluate(frame));
  }
  if (step.op) {
    check_batch_norm(step, stack);
    step.op->callBoxed(stack);
  } else if (step.function != nullptr) {
    stack[0] = call_function(*step.function, stack);
  }
  for (size_t i = 0; i < step.results.size(); ++i) {
    store(step.results[i], std::move(stack.at(i)), frame);
  }
}

bool is_skipped(const Step& step, const Frame& frame) {
  if (!step.context.condition) {
    return false;
  }
  const IValue& condition = frame[index_of(*step.context.condition)];
  return condition.isNone() || !condition.toScalar().toBool();
}

}  // namespace

void run(const Plan& plan, Frame& frame) {
  const at::DeviceType device = frame[index_of(kDeviceSlot)].toDevice().type();
  std::vector<IValue> stack;
  for (const Step& step : plan.steps) {
    try {
      if (!is_skipped(step, frame)) {
        execute(step, device, frame, stack);
      }
    } catch (const c10::Error& error) {
      throw std::runtime_error(step.name + ": " + error.what_without_backtrace());
    }
    for (const Slot slot : step.released) {
      frame[index_of(slot)] = IValue();
    }
  }
}

}  // namespace packrun::exported
