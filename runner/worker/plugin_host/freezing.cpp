#include "runner/worker/plugin_host/freezing.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "formats/listing.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

// LibTorch leaves this key to others. It comes before autograd, which takes batch_norm apart.
constexpr auto kFreezingKey = c10::DispatchKey::DeferredInit;

thread_local const FrozenTensors* frozen_now = nullptr;

const void* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

c10::IValue& argument_of(const c10::OperatorHandle& op, c10::Stack& stack, std::string_view name) {
  const c10::FunctionSchema& schema = op.schema();
  return torch::jit::peek(stack, schema.argumentIndexWithName(name).value(),
                          schema.arguments().size());
}

void pass_on(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(kFreezingKey);
  op.callBoxed(stack);
}

void normalise_unless_frozen(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::IValue& mean = argument_of(op, *stack, "running_mean");
  if (mean.isTensor() && frozen_now->has_statistic(mean.toTensor())) {
    const bool is_batch_norm = op.schema().argumentIndexWithName("training").has_value();
    argument_of(op, *stack, is_batch_norm ? "training" : "use_input_stats") = false;
  }
  pass_on(op, stack);
}

void count_unless_frozen(const c10::OperatorHandle& op, c10::Stack* stack) {
  if (frozen_now->has_counter(argument_of(op, *stack, "self").toTensor())) {
    torch::jit::drop(*stack, op.schema().arguments().size() - 1);  // which leaves `self`
  } else {
    pass_on(op, stack);
  }
}

void count_all_but_frozen(const c10::OperatorHandle& op, c10::Stack* stack) {
  c10::IValue& argument = argument_of(op, *stack, "self");
  std::vector<at::Tensor> tensors = argument.toTensorVector();
  std::erase_if(tensors, [](const at::Tensor& tensor) { return frozen_now->has_counter(tensor); });
  if (tensors.empty()) {
    torch::jit::drop(*stack, op.schema().arguments().size());
  } else {
    argument = tensors;
    pass_on(op, stack);
  }
}

TORCH_LIBRARY_IMPL(_, DeferredInit, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, DeferredInit, library) {
  for (const char* name : {"batch_norm", "native_batch_norm", "_native_batch_norm_legit",
                           "_native_batch_norm_legit_functional", "instance_norm"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<normalise_unless_frozen>());
  }
  for (const char* name : {"add_.Scalar", "add_.Tensor", "copy_"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<count_unless_frozen>());
  }
  library.impl("_foreach_add_.Scalar",
               torch::CppFunction::makeFromBoxedFunction<count_all_but_frozen>());
}

}  // namespace

FrozenTensors::FrozenTensors(const formats::NamePatterns& trainable, const sdk::Tensors& parameters,
                             const sdk::Tensors& buffers) {
  std::vector<std::string> names;
  std::set<const void*> named;  // a tied tensor trains if any of its names is matched
  for (const sdk::Tensors* tensors : {&parameters, &buffers}) {
    for (const auto& [name, tensor] : *tensors) {
      names.push_back(name);
      if (formats::matches_any(trainable, name)) {
        named.insert(tensor.unsafeGetTensorImpl());
      }
    }
  }
  if (const std::string* idle = formats::find_idle_pattern(trainable, names)) {
    throw SettingError("trainable", "`" + *idle + "` matches none of the model's tensors",
                       "its parts are " + formats::listing(formats::top_level_patterns(names)));
  }
  for (const auto& [name, tensor] : parameters) {
    tensor.set_requires_grad(named.contains(tensor.unsafeGetTensorImpl()) &&
                             tensor.is_floating_point());
  }
  for (const auto& [name, tensor] : buffers) {
    if (!named.contains(tensor.unsafeGetTensorImpl()) && tensor.has_storage()) {
      buffers_.add(name, tensor);
      (name.ends_with("num_batches_tracked") ? counters_ : statistics_).insert(storage_of(tensor));
    }
  }
}

bool FrozenTensors::has_statistic(const at::Tensor& tensor) const {
  return statistics_.contains(storage_of(tensor));
}

bool FrozenTensors::has_counter(const at::Tensor& tensor) const {
  return counters_.contains(storage_of(tensor));
}

FrozenTensors::Scope::Scope(const FrozenTensors& frozen) {
  if (!frozen.buffers_.empty()) {
    frozen_now = &frozen;
    key_.emplace(kFreezingKey);
  }
}

FrozenTensors::Scope::~Scope() {
  frozen_now = nullptr;
}

}  // namespace packrun::worker
