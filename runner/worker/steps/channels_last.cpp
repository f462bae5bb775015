#include "runner/worker/steps/channels_last.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>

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
