#include "runner/worker/trunk/operator_scope.h"

#include <torch/library.h>

namespace packrun::worker {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

// LibTorch leaves this key to others. It comes before autocast and that of `trainable`.
constexpr auto kScopeKey = DispatchKey::TESTING_ONLY_GenericWrapper;
constexpr DispatchKeySet kAfterScope(DispatchKeySet::FULL_AFTER, kScopeKey);

thread_local const OperatorScope::Handler* operator_handler = nullptr;

/// Whether it needs none of its tensors' numbers itself.
bool only_arranges(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  // Another library's operator may take pointers. So do NumPy and tolist(), after resolve_conj().
  if (!(name.starts_with("aten::") || name.starts_with("packrun::")) ||
      name == "aten::resolve_conj") {
    return false;
  }
  if (op.hasTag(at::Tag::inplace_view)) {
    return !name.starts_with("aten::resize") && name != "aten::set_";
  }
  // Their kernel for a GPU, in device/recurrent_cuda.cpp, only calls other operators.
  if (name == "aten::lstm" || name == "aten::gru" || name == "aten::rnn_tanh" ||
      name == "aten::rnn_relu") {
    return true;
  }
  const std::vector<c10::Argument>& returns = op.schema().returns();
  const c10::AliasInfo* alias = returns.empty() ? nullptr : returns.front().alias_info();
  return (alias != nullptr && !alias->isWrite()) || name == "aten::_unsafe_view" ||
         name.starts_with("aten::unsafe_split") ||
         (op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
          !op.hasKernelForDispatchKey(DispatchKey::CPU) &&
          !op.hasKernelForDispatchKey(DispatchKey::CUDA));
}

void hand_to_scope(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
  keys = keys & kAfterScope;
  // Autocast and its like call the operator again, with the arguments that it will really get.
  const bool comes_again = keys.highestFunctionalityKey() >= DispatchKey::AutocastCPU;
  if (operator_handler == nullptr || comes_again || only_arranges(op)) {
    op.redispatchBoxed(keys, stack);
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard unseen(kScopeKey);
  (*operator_handler)(OperatorCall(op, keys, *stack));
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericWrapper, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&hand_to_scope>());
}

}  // namespace

c10::IValue with_each_tensor(const c10::IValue& value,
                             const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return tensor.defined() && !tensor.unsafeGetTensorImpl()->is_wrapped_number()
               ? c10::IValue(change(tensor))
               : value;
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) {
    return value;
  }
  c10::impl::GenericList list = value.toList().copy();  // the caller may keep its own
  for (size_t index = 0; index < list.size(); ++index) {
    list.set(index, with_each_tensor(list.get(index), change));
  }
  return list;
}

c10::ArrayRef<c10::IValue> OperatorCall::arguments() const {
  return torch::jit::last(*stack_, op_->schema().arguments().size());
}

const c10::IValue* OperatorCall::argument(std::string_view name) const {
  const std::optional<int> index = op_->schema().argumentIndexWithName(name);
  return index ? &arguments()[*index] : nullptr;
}

bool OperatorCall::takes_statistics() const {
  const std::string& name = op_->schema().name();
  const c10::IValue* training = argument("training");
  return name.find("batch_norm") != std::string::npos && !name.ends_with("backward") &&
         (training != nullptr ? training->toBool() : name.find("_no_") == std::string::npos);
}

void OperatorCall::for_each_tensor(
    const std::function<void(const at::Tensor&, bool is_written)>& visit) const {
  const c10::IValue* value = arguments().begin();
  for (const c10::Argument& declared : op_->schema().arguments()) {
    // Batch norm does not declare that it writes its statistics.
    const bool is_written =
        (declared.alias_info() != nullptr && declared.alias_info()->isWrite()) ||
        (declared.name().starts_with("running_") && takes_statistics());
    with_each_tensor(*value++, [&](const at::Tensor& tensor) {
      visit(tensor, is_written);
      return tensor;
    });
  }
}

void OperatorCall::change_tensors(
    const std::function<at::Tensor(const at::Tensor&)>& change) const {
  for (auto value = stack_->end() - std::ssize(arguments()); value != stack_->end(); ++value) {
    *value = with_each_tensor(*value, change);
  }
}

c10::ArrayRef<c10::IValue> OperatorCall::run() const {
  op_->redispatchBoxed(keys_, stack_);
  return torch::jit::last(*stack_, op_->schema().returns().size());
}

void OperatorCall::skip(c10::Stack results) const {
  torch::jit::drop(*stack_, arguments().size());
  std::ranges::move(results, std::back_inserter(*stack_));
}

OperatorScope::OperatorScope(Handler handler) : handler_(std::move(handler)), key_(kScopeKey) {
  TORCH_INTERNAL_ASSERT(operator_handler == nullptr);
  operator_handler = &handler_;
}

OperatorScope::~OperatorScope() {
  operator_handler = nullptr;
}

c10::impl::ExcludeDispatchKeyGuard run_operators_plainly() {
  const DispatchKeySet after_autocast(DispatchKeySet::FULL_AFTER, DispatchKey::AutocastCPU);
  return (kAfterScope - after_autocast).add(kScopeKey);
}

}  // namespace packrun::worker
