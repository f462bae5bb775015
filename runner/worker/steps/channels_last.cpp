#include "runner/worker/steps/channels_last.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <ranges>

#include "runner/worker/device/torch_flags.h"

namespace packrun::worker {

sdk::Tensors in_channels_last(const sdk::Tensors& batch) {
  sdk::Tensors laid_out;
  for (const auto& [name, tensor] : batch) {
    const bool is_image = name != kTargetName && tensor.dim() == 4 && tensor.is_floating_point();
    // contiguous() would leave the strides of a single channel ambiguous.
    laid_out.add(name, is_image ? tensor.clone(at::MemoryFormat::ChannelsLast) : tensor);
  }
  return laid_out;
}

bool agrees_in_channels_last(Steps& steps, Lane& lane) {
  constexpr double kTolerance = 1e-2;  // cuDNN rounds to TF32
  constexpr double kSmallWeight = 0.05;
  LoadedJob& job = steps.job();
  const Phase phase = job.plan.main_phase();
  apply(job.plan.arithmetic);
  const at::NoGradGuard no_gradients;
  BatchFeed& feed = steps.feed(phase);
  feed.stage();
  const auto outputs_of = [&](bool is_channels_last) {
    const sdk::Tensors batch =
        feed.gather(lane.kernels(), 1, job.plan.at(phase).order.rows_in(0)).front();
    lane.seed(job.plan.seed);
    return job.model.forward(is_channels_last ? in_channels_last(batch) : batch);
  };
  // A bias could outweigh all that comes before it, and a layer that starts at zero would hide it.
  std::vector<std::pair<at::Tensor, at::Tensor>> changed;
  const auto restore = c10::make_scope_exit([&] {
    for (const auto& [tensor, values] : std::views::reverse(changed)) {
      tensor.copy_(values);
    }
  });
  lane.seed(job.plan.seed);
  for (const auto& [name, tensor] : job.model.trained_parameters()) {
    if (name.ends_with("bias")) {
      changed.emplace_back(tensor.detach(), tensor.clone()).first.zero_();
    } else if (!tensor.any().item<bool>()) {
      changed.emplace_back(tensor.detach(), tensor.clone()).first.normal_(0, kSmallWeight);
    }
  }
  job.model.set_training(false);
  const sdk::Tensors usual = outputs_of(false);
  return std::ranges::equal(
      usual, outputs_of(true), [](const sdk::NamedTensor& one, const sdk::NamedTensor& other) {
        const at::Tensor wanted = one.tensor.to(at::kFloat);
        return wanted.sizes() == other.tensor.sizes() &&
               other.tensor.to(at::kFloat).sub(wanted).norm().item<double>() <=
                   kTolerance * wanted.norm().item<double>();
      });
}

}  // namespace packrun::worker
