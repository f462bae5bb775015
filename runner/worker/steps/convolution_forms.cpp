#include "runner/worker/steps/convolution_forms.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/linear.h>

#include <algorithm>

namespace packrun::worker {
namespace {

using c10::SymInt;
using Pair = std::array<SymInt, 2>;

constexpr int64_t kLeastChannels = 8;  // that tensor cores take
constexpr int64_t kWidestPaddedWindow = 7;
// With more, copying the pixels costs more than it saves, unless a compiler merges the copy.
constexpr int64_t kMostPickedChannels = 64;
// Beyond these, the gradient of float32 filters can get a kernel that takes ten times as long.
constexpr int64_t kLeastFloatChannels = 16;
constexpr int64_t kWidestFloatWindow = 3;
constexpr int64_t kMostFloatPixels = 4096;   // of a batch, for a wider window in groups
constexpr int64_t kMostWindowNumbers = 160;  // of which each pixel gets a copy

Pair for_both_axes(const std::vector<SymInt>& numbers) {
  return {numbers.front(), numbers.back()};
}

bool are_all(const std::vector<SymInt>& numbers, int64_t value) {
  return std::ranges::all_of(numbers, [&](const SymInt& number) { return number == value; });
}

/// `zeros` are for the start and the end of the width, the height and the channels. Fewer than none
/// cut the tensor.
at::Tensor with_zeros(const at::Tensor& tensor, const std::vector<SymInt>& zeros) {
  return are_all(zeros, 0) ? tensor : at::constant_pad_nd_symint(tensor, zeros);
}

/// Each block of pixels becomes the channels of one.
at::Tensor with_blocks_as_pixels(const at::Tensor& tensor, const Pair& block) {
  const SymInt count = tensor.sym_size(0);
  const SymInt down = tensor.sym_size(2) / block[0];
  const SymInt across = tensor.sym_size(3) / block[1];
  return tensor.permute({0, 2, 3, 1})
      .reshape_symint({count, down, block[0], across, -1})
      .transpose(2, 3)
      .reshape_symint({count, down, across, -1})
      .permute({0, 3, 1, 2});
}

/// A window that moves by a block at a time is one of stride 1 over blocks.
Convolution over_blocks(Convolution given) {
  const Pair block = for_both_axes(given.stride);
  const Pair padding = for_both_axes(given.padding);
  Pair after_image;
  Pair after_filter;
  for (const int axis : {0, 1}) {
    const SymInt size = given.images.sym_size(2 + axis);
    const SymInt window = given.filters.sym_size(2 + axis);
    const SymInt moves = (size + 2 * padding[axis] - window) / block[axis];
    const SymInt blocks = (window + block[axis] - 1) / block[axis];
    after_image[axis] = (moves + blocks) * block[axis] - padding[axis] - size;
    after_filter[axis] = blocks * block[axis] - window;
  }
  int64_t channels = 0;
  while ((given.images.sym_size(1) + channels) * block[0] * block[1] % kLeastChannels != 0) {
    ++channels;
  }
  const at::Tensor images = with_zeros(
      given.images, {padding[1], after_image[1], padding[0], after_image[0], 0, channels});
  const at::Tensor filters =
      with_zeros(given.filters, {0, after_filter[1], 0, after_filter[0], 0, channels});
  given.images = with_blocks_as_pixels(images, block);
  given.filters = with_blocks_as_pixels(filters, block);
  given.stride = {1};
  given.padding = {0};
  return given;
}

/// Each window becomes a row of a matrix.
at::Tensor as_product(const Convolution& given) {
  const auto [down, across] = for_both_axes(given.padding);
  at::Tensor windows = with_zeros(given.images, {across, across, down, down}).permute({0, 2, 3, 1});
  for (const int axis : {0, 1}) {
    windows = windows.unfold(1 + axis, given.filters.size(2 + axis),
                             for_both_axes(given.stride)[axis].guard_int(__FILE__, __LINE__));
  }
  return at::linear(windows.flatten(3), given.filters.flatten(1), given.bias).permute({0, 3, 1, 2});
}

at::Tensor in_usual_layout(Convolution given) {
  // With one channel, contiguous() would leave the layout ambiguous.
  given.images = given.images.clone(at::MemoryFormat::Contiguous);
  given.filters = given.filters.clone(at::MemoryFormat::Contiguous);
  return given.run().contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor picked_pixels(const at::Tensor& images, const Pair& stride) {
  // In this order of axes, the gradient is channels-last too.
  return images.permute({0, 2, 3, 1})
      .slice_symint(1, std::nullopt, std::nullopt, stride[0])
      .slice_symint(2, std::nullopt, std::nullopt, stride[1])
      .contiguous()
      .permute({0, 3, 1, 2});
}

}  // namespace

at::Tensor Convolution::run() const {
  return at::compositeimplicitautograd::conv2d_symint(images, filters, bias, stride, padding,
                                                      dilation, groups);
}

at::Tensor run_in_quicker_form(Convolution given) {
  const SymInt channels = given.filters.sym_size(1);  // of a group
  const SymInt window = given.filters.sym_size(2) * given.filters.sym_size(3);
  const bool is_strided = !are_all(given.stride, 1);
  const bool is_dilated = !are_all(given.dilation, 1);
  const bool is_narrow_float = given.filters.scalar_type() == at::kFloat &&
                               channels < kLeastFloatChannels && given.filters.requires_grad() &&
                               at::GradMode::is_enabled();
  if (given.groups != 1) {
    const bool is_wide = given.filters.sym_size(3) > kWidestFloatWindow &&
                         given.images.sym_numel() > kMostFloatPixels * given.images.sym_size(1);
    return is_narrow_float && is_wide ? in_usual_layout(std::move(given)) : given.run();
  }
  if (is_narrow_float) {
    return is_dilated || given.images.requires_grad() || channels * window > kMostWindowNumbers
               ? in_usual_layout(std::move(given))
               : as_product(given);
  }
  if (given.filters.scalar_type() == at::kBFloat16 && channels < kLeastChannels) {
    if (is_strided && !is_dilated) {
      return over_blocks(std::move(given)).run();
    }
    if (given.filters.sym_size(3) <= kWidestPaddedWindow) {
      const std::vector<SymInt> zeros{0, 0, 0, 0, 0, kLeastChannels - channels};
      given.images = with_zeros(given.images, zeros);
      given.filters = with_zeros(given.filters, zeros);
    }
  } else if (is_strided && window == 1 && are_all(given.padding, 0) &&
             (channels <= kMostPickedChannels || at::isTensorSubclassLike(given.images))) {
    given.images = picked_pixels(given.images, for_both_axes(given.stride));
    given.stride = {1};
  }
  return given.run();
}

}  // namespace packrun::worker
