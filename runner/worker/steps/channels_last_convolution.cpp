// Takes over autocast's aten::conv2d within a ChannelsLastScope, for eager and compiled steps
// alike.
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <torch/library.h>

#include "runner/worker/device/filter_cast.h"
#include "runner/worker/steps/channels_last.h"

namespace packrun::worker {
namespace {

// With fewer, as in a first layer, cuDNN's kernels are slower, unless the window is large.
constexpr int64_t kLeastChannels = 8;
constexpr int64_t kWidestPaddedWindow = 7;

thread_local bool is_in_channels_last_scope = false;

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
  at::Tensor x = cast(input);
  const bool is_ours = is_in_channels_last_scope && x.scalar_type() == at::kBFloat16 &&
                       x.suggest_memory_format() == at::MemoryFormat::ChannelsLast &&
                       weight.dim() == 4 && weight.scalar_type() == at::kFloat;
  at::Tensor filters = is_ours ? rounded_filters(weight, x) : cast(weight);
  // Activation checkpointing would compute it again outside the scope, in other shapes.
  if (is_ours && groups == 1 && x.sym_size(1) < kLeastChannels &&
      weight.sym_size(3) <= kWidestPaddedWindow && !at::SavedTensorDefaultHooks::get_hooks()) {
    const std::vector<c10::SymInt> zeros{0, 0, 0, 0, 0, kLeastChannels - x.sym_size(1)};
    x = at::constant_pad_nd_symint(x, zeros);
    filters = at::constant_pad_nd_symint(filters, zeros);
  }
  return at::conv2d_symint(x, filters, cast(bias), stride, padding, dilation, std::move(groups));
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

template <c10::DeviceType Device>
void take_over(torch::Library& library) {
  Silence silence;  // LibTorch warns that a kernel is replaced
  const c10::WarningUtils::WarningHandlerGuard quietly(&silence);
  library.impl("conv2d", autocast_conv2d<Device>);
}

TORCH_LIBRARY_IMPL(aten, AutocastCUDA, library) {
  take_over<c10::kCUDA>(library);
}

TORCH_LIBRARY_IMPL(aten, AutocastCPU, library) {
  take_over<c10::kCPU>(library);
}

}  // namespace

ChannelsLastScope::ChannelsLastScope() {
  is_in_channels_last_scope = true;
}

ChannelsLastScope::~ChannelsLastScope() {
  is_in_channels_last_scope = false;
}

}  // namespace packrun::worker
