#include <ATen/autocast_mode.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/autograd/custom_function.h>

#include "plugins/models/convnet/stage.h"
#include "plugins/models/convnet/stage_launch.h"

namespace packrun::convnet {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// With more, the tensor cores that cuDNN uses are worth their overhead.
constexpr int64_t kMostChannelPairs = 512;
constexpr int64_t kMostInputNumbers = 1 << 14;
constexpr size_t kMostSharedBytes = 48 << 10;

Stage stage_of(const at::Tensor& x, const at::Tensor& weight, int64_t padding) {
  const auto narrow = [](int64_t number) { return static_cast<int>(number); };
  return {.shape = {narrow(x.size(1)), narrow(weight.size(0)), narrow(x.size(2)), narrow(x.size(3)),
                    narrow(weight.size(2)), narrow(padding)},
          .samples = narrow(x.size(0)),
          .input = x.const_data_ptr<float>(),
          .weights = weight.const_data_ptr<float>()};
}

void launch(int (*pass)(const Stage&, void*), const Stage& stage) {
  const auto status =
      static_cast<cudaError_t>(pass(stage, c10::cuda::getCurrentCUDAStream().stream()));
  C10_CUDA_CHECK(status);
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
    launch(launch_forward, stage);
    context->save_for_backward({x, weight, winners});
    context->saved_data["padding"] = padding;
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    const at::Tensor& weight = saved[1];
    Stage stage = stage_of(x, weight, context->saved_data["padding"].toInt());
    const StageShape& shape = stage.shape;
    const at::Tensor of_output = gradients[0].contiguous();
    const at::Tensor of_input =
        context->needs_input_grad(0) ? x.new_empty(x.sizes()) : at::Tensor();
    const at::Tensor parts =
        x.new_empty({int64_t{stage.samples} * shape.parts(), shape.weights() + shape.outputs});
    stage.winners = saved[2].data_ptr<uint8_t>();
    stage.output_gradient = of_output.const_data_ptr<float>();
    stage.input_gradient = of_input.defined() ? of_input.data_ptr<float>() : nullptr;
    stage.parameter_gradients = parts.data_ptr<float>();
    launch(launch_backward, stage);
    const at::Tensor sums = parts.sum(0);
    return {of_input, sums.narrow(0, 0, shape.weights()).view(weight.sizes()),
            sums.narrow(0, shape.weights(), shape.outputs), at::Tensor()};
  }
};

}  // namespace

std::optional<at::Tensor> fused_stage(const at::Tensor& x, const at::Tensor& weight,
                                      const at::Tensor& bias, int64_t padding) {
  if (!x.is_cuda() || at::autocast::is_autocast_enabled(at::kCUDA) || !weight.is_contiguous() ||
      (weight.size(2) != 3 && weight.size(2) != 5) ||
      weight.size(0) * weight.size(1) > kMostChannelPairs ||
      x.numel() > kMostInputNumbers * x.size(0) ||
      stage_of(x, weight, padding).shape.backward_bytes() > kMostSharedBytes) {
    return std::nullopt;
  }
  return FusedStage::apply(x.contiguous(), weight, bias, padding);
}

}  // namespace packrun::convnet
