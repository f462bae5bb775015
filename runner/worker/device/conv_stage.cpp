// The operator packrun::conv_stage, through which every kind of model reaches the kernels of
// kernels/conv_stage. Where they do not apply, it computes with LibTorch's operators.
#include "runner/worker/device/conv_stage.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/max_pool2d.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>

namespace packrun::worker {
namespace {

using convnet::Stage;
using convnet::StageShape;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// With more, the tensor cores that cuDNN uses are worth their overhead.
constexpr int64_t kMostChannelPairs = 512;
constexpr int64_t kMostInputNumbers = 1 << 14;
constexpr size_t kMostStageSharedBytes = 48 << 10;

at::Tensor plain_stage(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                       int64_t padding) {
  // The same values and gradients as ReLU before pooling, for a quarter of ReLU's work.
  return at::max_pool2d(at::conv2d(x, weight, bias, /*stride=*/1, padding), 2).relu();
}

/// Gradients that can be differentiated again, of those of `x`, `weight` and `bias` that need one.
variable_list plain_stage_gradients(const variable_list& inputs, int64_t padding,
                                    const at::Tensor& of_output) {
  // Through views, so that an `x` that was made from the weights adds nothing to their gradients.
  variable_list views;
  variable_list wanted;
  for (const at::Tensor& input : inputs) {
    views.push_back(input.view_as(input));
    if (input.requires_grad()) {
      wanted.push_back(views.back());
    }
  }
  const variable_list found =
      torch::autograd::grad({plain_stage(views[0], views[1], views[2], padding)}, wanted,
                            {of_output}, /*retain_graph=*/true, /*create_graph=*/true);
  variable_list gradients;
  auto next = found.begin();
  for (const at::Tensor& input : inputs) {
    gradients.push_back(input.requires_grad() ? *next++ : at::Tensor());
  }
  gradients.emplace_back();
  return gradients;
}

Stage stage_of(const at::Tensor& x, const at::Tensor& weight, int64_t padding) {
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  return {.shape = {narrow(x.size(1)), narrow(weight.size(0)), narrow(x.size(2)), narrow(x.size(3)),
                    narrow(weight.size(2)), narrow(padding)},
          .samples = narrow(x.size(0)),
          .input = x.const_data_ptr<float>(),
          .weights = weight.const_data_ptr<float>()};
}

struct FusedStage : torch::autograd::Function<FusedStage> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, int64_t padding) {
    Stage stage = stage_of(x, weight, padding);
    const StageShape& shape = stage.shape;
    at::Tensor output = x.new_empty(
        {stage.samples, shape.outputs, shape.pooled(shape.height), shape.pooled(shape.width)});
    const at::Tensor winners = x.new_empty(output.sizes(), at::kByte);
    stage.winners = winners.data_ptr<uint8_t>();
    stage.biases = bias.const_data_ptr<float>();
    stage.output = output.data_ptr<float>();
    queue_stage(StagePass::forward, stage, x.device());
    context->save_for_backward({x, weight, bias, winners});
    context->saved_data["padding"] = padding;
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& weight = saved[1];
    const int64_t padding = context->saved_data["padding"].toInt();
    if (at::GradMode::is_enabled() || at::isTensorSubclassLike(gradients[0])) {
      const at::AutoGradMode with_graph(true);
      return plain_stage_gradients({x, weight, saved[2]}, padding, gradients[0]);
    }
    Stage stage = stage_of(x, weight, padding);
    const StageShape& shape = stage.shape;
    const at::Tensor of_output = gradients[0].contiguous();
    const at::Tensor of_input =
        context->needs_input_grad(0) ? x.new_empty(x.sizes()) : at::Tensor();
    const at::Tensor parts =
        x.new_empty({int64_t{stage.samples} * shape.parts(), shape.weights() + shape.outputs});
    stage.winners = saved[3].data_ptr<uint8_t>();
    stage.output_gradient = of_output.const_data_ptr<float>();
    stage.input_gradient = of_input.defined() ? of_input.data_ptr<float>() : nullptr;
    stage.parameter_gradients = parts.data_ptr<float>();
    queue_stage(StagePass::backward, stage, x.device());
    const at::Tensor sums = parts.sum(0);
    return {of_input, sums.narrow(0, 0, shape.weights()).view(weight.sizes()),
            sums.narrow(0, shape.weights(), shape.outputs), at::Tensor()};
  }
};

bool suits_stage_kernels(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         int64_t padding) {
  const auto is_plain = [&](const at::Tensor& tensor) {
    return !at::isTensorSubclassLike(tensor) && tensor.device() == x.device() &&
           tensor.scalar_type() == at::kFloat && tensor.numel() > 0 &&
           !tensor._fw_grad(0).defined();
  };
  // An OperatorScope must see all that is computed, and may hand over tensors without numbers.
  const bool is_watched =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::TESTING_ONLY_GenericWrapper);
  if (x.device() == at::kCPU || is_watched ||
      at::autocast::is_autocast_enabled(x.device().type()) || !is_plain(x) || !is_plain(weight) ||
      !is_plain(bias) || x.dim() != 4 || bias.dim() != 1) {
    return false;
  }
  const int64_t kernel = weight.size(-1);
  return (kernel == 3 || kernel == 5) &&
         weight.sizes().equals({bias.size(0), x.size(1), kernel, kernel}) && padding >= 0 &&
         padding < kernel && std::min(x.size(2), x.size(3)) + 2 * padding > kernel &&
         weight.size(0) * weight.size(1) <= kMostChannelPairs &&
         x.numel() <= kMostInputNumbers * x.size(0) &&
         stage_of(x, weight, padding).shape.backward_bytes() <= kMostStageSharedBytes;
}

at::Tensor conv_stage(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      int64_t padding) {
  return suits_stage_kernels(x, weight, bias, padding)
             ? FusedStage::apply(x.contiguous(), weight.contiguous(), bias.contiguous(), padding)
             : plain_stage(x, weight, bias, padding);
}

TORCH_LIBRARY_FRAGMENT(packrun, library) {
  library.def("conv_stage(Tensor x, Tensor weight, Tensor bias, int padding) -> Tensor",
              conv_stage);
}

}  // namespace
}  // namespace packrun::worker
