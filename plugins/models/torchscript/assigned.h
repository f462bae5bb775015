#pragma once

#include <ATen/ops/scalar_tensor.h>
#include <torch/csrc/jit/api/module.h>

#include <string>
#include <utility>

namespace packrun::torchscript {

/// A number or tensor that `forward` assigns to. Between two calls its value is in one lasting
/// tensor, since that is all that packrun saves and restores.
class AssignedAttribute {
 public:
  static bool can_keep(const c10::IValue& value) {
    return value.isInt() || value.isDouble() || value.isBool() ||
           (value.isTensor() && value.toTensor().defined() && !value.toTensor().requires_grad());
  }

  AssignedAttribute(const torch::jit::Module& owner, std::string name)
      : owner_(owner), name_(std::move(name)) {
    const c10::IValue value = owner_.attr(name_);
    is_number_ = !value.isTensor();
    store_ = is_number_ ? at::scalar_tensor(value.toScalar(), value.toScalar().type())
                        : value.toTensor();
  }

  bool is_number() const { return is_number_; }
  const at::Tensor& store() const { return store_; }

  void before_forward() {
    if (is_number_) {
      owner_.setattr(name_, store_.item());
    } else if (const c10::IValue value = owner_.attr(name_);
               value.isTensor() && value.toTensor().is_same(store_)) {
      owner_.setattr(name_, store_.clone());  // autograd may need the old value
    }
  }

  void after_forward() {
    const c10::IValue value = owner_.attr(name_);
    if (is_number_ && value.isScalar()) {
      store_.fill_(value.toScalar());
    } else if (value.isTensor() && value.toTensor().sizes() == store_.sizes()) {
      store_.copy_(value.toTensor().detach());
      owner_.setattr(name_, store_);
    }
  }

 private:
  torch::jit::Module owner_;
  std::string name_;
  bool is_number_ = false;
  at::Tensor store_;
};

}  // namespace packrun::torchscript
