// Takes over aten::conv2d and aten::batch_norm within a ChannelsLastScope, for eager and compiled
// steps alike.
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/native_batch_norm.h>

#include "runner/worker/device/filter_cast.h"
#include "runner/worker/device/operator_replacement.h"
#include "runner/worker/steps/channels_last.h"
#include "runner/worker/steps/convolution_forms.h"

namespace packrun::worker {
namespace {

thread_local bool is_in_channels_last_scope = false;

bool is_laid_out(const at::Tensor& x) {
  return is_in_channels_last_scope && x.dim() == 4 &&
         x.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
}

/// Activation checkpointing would run it again outside the scope, and expect the same shapes.
bool may_be_recomputed() {
  return at::SavedTensorDefaultHooks::get_hooks().has_value();
}

at::Tensor rounded_filters(const at::Tensor& weight, const at::Tensor& x) {
  // A trunk and torch.func know only ATen's operators.
  const bool is_trained_plainly = weight.requires_grad() && !at::isTensorSubclassLike(weight) &&
                                  !at::isTensorSubclassLike(x) && !weight._fw_grad(0).defined();
  return is_trained_plainly ? cast_filters(weight, /*rounds=*/true).front()
                            : cast_filter(weight, /*rounds=*/true);
}

template <c10::DeviceType Device>
at::Tensor autocast_conv2d(const at::Tensor& input, const at::Tensor& weight,
                           const std::optional<at::Tensor>& bias, c10::SymIntArrayRef stride,
                           c10::SymIntArrayRef padding, c10::SymIntArrayRef dilation,
                           c10::SymInt groups) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(
      at::autocast::get_autocast_dispatch_key_from_device_type(Device));
  const at::ScalarType type = at::autocast::get_autocast_dtype(Device);
  const auto cast = [&](const auto& tensor) {
    return at::autocast::cached_cast(type, tensor, Device);
  };
  const at::Tensor x = cast(input);
  const bool rounds = is_laid_out(x) && x.scalar_type() == at::kBFloat16 && weight.dim() == 4 &&
                      weight.scalar_type() == at::kFloat;
  return at::conv2d_symint(x, rounds ? rounded_filters(weight, x) : cast(weight), cast(bias),
                           stride, padding, dilation, std::move(groups));
}

at::Tensor convolve_quicker(const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, c10::SymIntArrayRef stride,
                            c10::SymIntArrayRef padding, c10::SymIntArrayRef dilation,
                            c10::SymInt groups) {
  Convolution given{
      x, weight, bias, stride.vec(), padding.vec(), dilation.vec(), std::move(groups)};
  return is_laid_out(x) && weight.dim() == 4 && !may_be_recomputed()
             ? run_in_quicker_form(std::move(given))
             : given.run();
}

/// cuDNN's float32 kernel for this layout waits until it has the whole GPU to itself.
at::Tensor normalize_without_cudnn(const at::Tensor& x, const std::optional<at::Tensor>& weight,
                                   const std::optional<at::Tensor>& bias,
                                   const std::optional<at::Tensor>& mean,
                                   const std::optional<at::Tensor>& variance, bool trains,
                                   double momentum, double epsilon, bool may_use_cudnn) {
  if (trains && is_laid_out(x) && x.scalar_type() == at::kFloat && x.sym_numel() > 0 &&
      !may_be_recomputed()) {
    return std::get<0>(
        at::native_batch_norm(x, weight, bias, mean, variance, trains, momentum, epsilon));
  }
  return at::compositeimplicitautograd::batch_norm(x, weight, bias, mean, variance, trains,
                                                   momentum, epsilon, may_use_cudnn);
}

TORCH_LIBRARY_IMPL(aten, AutogradCUDA, library) {
  library.impl("conv2d", convolve_quicker);
  library.impl("batch_norm", normalize_without_cudnn);
}

TORCH_LIBRARY_IMPL(aten, AutogradCPU, library) {
  library.impl("conv2d", convolve_quicker);
}

TORCH_LIBRARY_IMPL(aten, AutocastCUDA, library) {
  replace_operator(library, "conv2d", autocast_conv2d<c10::kCUDA>);
}

TORCH_LIBRARY_IMPL(aten, AutocastCPU, library) {
  replace_operator(library, "conv2d", autocast_conv2d<c10::kCPU>);
}

}  // namespace

ChannelsLastScope::ChannelsLastScope() {
  is_in_channels_last_scope = true;
}

ChannelsLastScope::~ChannelsLastScope() {
  is_in_channels_last_scope = false;
}

}  // namespace packrun::worker
