#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <functional>

namespace packrun::worker {

/// `value` with each tensor changed, also in a list. A Python number is not taken for a tensor.
c10::IValue with_each_tensor(const c10::IValue& value,
                             const std::function<at::Tensor(const at::Tensor&)>& change);

/// One call of an operator that computes: no view, and none that only calls others.
class OperatorCall {
 public:
  OperatorCall(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack)
      : op_(&op), keys_(keys), stack_(&stack) {}

  const c10::OperatorHandle& op() const { return *op_; }

  // Before run() or skip().
  c10::ArrayRef<c10::IValue> arguments() const;
  /// Null if the operator has no such argument.
  const c10::IValue* argument(std::string_view name) const;
  void for_each_tensor(const std::function<void(const at::Tensor&, bool is_written)>& visit) const;
  void change_tensors(const std::function<at::Tensor(const at::Tensor&)>& change) const;
  /// Whether it is a batch norm that measures the batch.
  bool takes_statistics() const;

  /// Returns the results.
  c10::ArrayRef<c10::IValue> run() const;
  void skip(c10::Stack results) const;

 private:
  const c10::OperatorHandle* op_;
  c10::DispatchKeySet keys_;
  c10::Stack* stack_;
};

/// While it lives, this thread's operators go to a handler, after autocast and before autograd.
/// The handler must run or skip each. It does not see the operators that it calls itself.
class OperatorScope {
 public:
  using Handler = std::function<void(const OperatorCall&)>;

  explicit OperatorScope(Handler handler);
  OperatorScope(const OperatorScope&) = delete;
  OperatorScope& operator=(const OperatorScope&) = delete;
  ~OperatorScope();

 private:
  Handler handler_;
  c10::impl::IncludeDispatchKeyGuard key_;
};

/// While the result lives, operators run just as they are called: no scope or autocast sees them.
c10::impl::ExcludeDispatchKeyGuard run_operators_plainly();

}  // namespace packrun::worker
