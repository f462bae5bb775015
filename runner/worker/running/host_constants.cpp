#include "runner/worker/running/host_constants.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <utility>

#include "runner/worker/device/errors.h"
#include "runner/worker/kernels/sample_order.h"

namespace packrun::worker {
namespace {

// A float32 mask over 1,024 positions.
constexpr int64_t kMostConstantBytes = 4 << 20;

thread_local const HostConstants::Scope* constants_scope = nullptr;

at::Tensor& copy_constant(c10::DispatchKeySet keys, at::Tensor& target, const at::Tensor& source,
                          bool non_blocking) {
  if (constants_scope != nullptr) {
    const auto reopen = c10::make_scope_exit([open = constants_scope] { constants_scope = open; });
    if (const at::Tensor constant =
            std::exchange(constants_scope, nullptr)->stand_in(target, source);
        constant.defined()) {
      return target.copy_(constant);
    }
  }
  constexpr c10::DispatchKeySet kBackends(c10::DispatchKeySet::FULL_AFTER,
                                          c10::DispatchKey::BackendSelect);
  return at::_ops::copy_::redispatch(keys & kBackends, target, source, non_blocking);
}

// Every way to a device ends in copy_. This key is always on, where a further one would be dropped
// by torch.tensor(), and would make torch.compile start again.
TORCH_LIBRARY_IMPL(aten, BackendSelect, library) {
  library.impl("copy_", copy_constant);
}

}  // namespace

bool HostConstants::takes(const at::Tensor& source) {
  return source.is_cpu() && source.layout() == at::kStrided && !source.is_nested() &&
         !source.is_quantized() && source.numel() * source.element_size() <= kMostConstantBytes;
}

HostConstants::Scope::Scope(HostConstants& constants, c10::Device device, bool is_capture)
    : constants_(&constants), device_(device), is_capture_(is_capture) {
  constants_scope = this;
}

HostConstants::Scope::~Scope() {
  constants_scope = nullptr;
}

at::Tensor HostConstants::Scope::stand_in(const at::Tensor& target,
                                          const at::Tensor& source) const {
  if (target.device() != device_ || source.device() == device_ || !takes(source)) {
    return {};
  }
  const at::Tensor values = at::empty(source.sizes(), target.scalar_type()).copy_(source);
  std::string key = c10::str(values.scalar_type(), values.sizes());
  key.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  if (!is_capture_) {
    constants_->signature_ = kernels::mix(constants_->signature_, std::hash<std::string>()(key));
  }
  if (const auto found = constants_->tensors_.find(key); found != constants_->tensors_.end()) {
    return found->second;
  }
  if (is_capture_) {
    throw CaptureError("it copies other numbers from the host than before");
  }
  return constants_->tensors_[std::move(key)] = values.to(device_);
}

}  // namespace packrun::worker
