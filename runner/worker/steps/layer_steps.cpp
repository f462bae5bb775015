#include "runner/worker/steps/layer_steps.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <iterator>

#include "runner/worker/kernels/layers/layer.h"
#include "runner/worker/steps/autograd_steps.h"
#include "runner/worker/steps/dense_chain.h"

namespace packrun::worker {
namespace {

using torch::autograd::variable_list;

// One block takes all of a unit's products in turn, where cuBLAS would spread them over the GPU. So
// these kernels gain only by being few, which outweighs only so much arithmetic.
constexpr int64_t kMostProductsOfUnit = 1 << 17;
constexpr int64_t kMostProductsOfPass = 1 << 26;
constexpr int64_t kRowsOfBlock = 256;     // fewer take as long
constexpr int64_t kMostLayerRows = 1024;  // that a mask can tell apart

float* floats_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

variable_list parameters_of(const sdk::DenseLayer& layer) {
  return {layer.weight, layer.bias, layer.norm.weight, layer.norm.bias};
}

layers::Parameters pointers_to(const variable_list& four) {
  return {floats_or_null(four[0]), floats_or_null(four[1]), floats_or_null(four[2]),
          floats_or_null(four[3])};
}

/// What a batch's forward pass leaves for its way back.
struct BatchInLayers : torch::CustomClassHolder {
  const kernels::Kernels* kernels = nullptr;
  std::vector<layers::Layer> layers;
  std::vector<variable_list> parameters;  ///< of each layer
  variable_list kept;                     ///< what `layers` point to
};

/// Joins the last layer's values, which are known already, to all the parameters.
struct ThroughLayers : torch::autograd::Function<ThroughLayers> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList /*trained*/,
                            const c10::intrusive_ptr<BatchInLayers>& batch) {
    context->saved_data["batch"] = c10::IValue::make_capsule(batch);
    return batch->kept.back().detach();
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& of_outputs) {
    auto& batch = dynamic_cast<BatchInLayers&>(*context->saved_data["batch"].toCapsule());
    const at::Tensor of_output = of_outputs.at(0).contiguous();
    batch.layers.back().next_gradient = of_output.const_data_ptr<float>();
    variable_list gradients;
    for (size_t index = 0; index < batch.layers.size(); ++index) {
      variable_list own = batch.parameters[index];
      for (at::Tensor& each : own) {
        if (each.defined()) {
          each = gradients.emplace_back(at::empty_like(each));
        }
      }
      batch.layers[index].gradients = pointers_to(own);
    }
    for (auto layer = batch.layers.rbegin(); layer != batch.layers.rend(); ++layer) {
      batch.kernels->run(layers::Pass{*layer, /*is_backward=*/true});
    }
    gradients.emplace_back();  // for `batch`
    return gradients;
  }
};

class LayerSteps final : public AutogradSteps {
 public:
  LayerSteps(LoadedJob& job, at::Device device, std::vector<sdk::DenseLayer> layers)
      : AutogradSteps(job, device), layers_(std::move(layers)) {}

  StepTraits traits() const override { return {.method = kLayersMethod}; }

  sdk::Tensors run(const Segment& segment, Lane& lane) override {
    kernels_ = segment.phase == Phase::training ? &lane.kernels() : nullptr;
    return AutogradSteps::run(segment, lane);
  }

 protected:
  sdk::Tensors forward(sdk::Tensors& batch, int offset, const OnBranch& on_branch) override {
    if (kernels_ == nullptr) {
      return AutogradSteps::forward(batch, offset, on_branch);
    }
    const auto passed = c10::make_intrusive<BatchInLayers>();
    passed->kernels = kernels_;
    passed->kept.push_back(batch.first().contiguous());
    variable_list trained;
    for (const sdk::DenseLayer& dense : layers_) {
      std::ranges::copy_if(passed->parameters.emplace_back(parameters_of(dense)),
                           std::back_inserter(trained), &at::Tensor::defined);
      pass_through(dense, offset, *passed);
    }
    return {{"output", ThroughLayers::apply(at::TensorList(trained), passed)}};
  }

 private:
  /// Its input is the last tensor that is kept, and afterwards its values are.
  void pass_through(const sdk::DenseLayer& dense, int offset, BatchInLayers& passed) {
    const at::Tensor x = passed.kept.back();
    const int64_t rows = x.size(0);
    const int64_t units = dense.weight.size(0);
    const sdk::DenseNorm& norm = dense.norm;
    const auto room = [&](int64_t count) {
      return floats_or_null(passed.kept.emplace_back(at::empty({count}, x.options())));
    };
    const at::Tensor values = at::empty({rows, units}, x.options());
    const layers::Layer layer{.index = static_cast<int>(passed.layers.size()),
                              .rows = static_cast<int>(rows),
                              .inputs = static_cast<int>(dense.weight.size(1)),
                              .units = static_cast<int>(units),
                              .parameters = pointers_to(parameters_of(dense)),
                              .activation = activation_of(dense).value(),
                              .dropout = fused_mlp::Dropout::of(dense.dropout),
                              .seed = job().plan.at(Phase::training).order.seed,
                              .position = feed(Phase::training).position(),
                              .offset = offset,
                              .epsilon = static_cast<float>(norm.eps),
                              .momentum = static_cast<float>(norm.momentum),
                              .running_mean = floats_or_null(norm.running_mean),
                              .running_variance = floats_or_null(norm.running_var),
                              .batches_tracked = norm.num_batches_tracked.defined()
                                                     ? norm.num_batches_tracked.data_ptr<int64_t>()
                                                     : nullptr,
                              .x = x.const_data_ptr<float>(),
                              .values = values.data_ptr<float>(),
                              .slopes = room(rows * units),
                              .normalized = room(norm.kind.empty() ? 0 : rows * units),
                              .gradient = room(rows * units),
                              .inverse_deviations = room(units)};
    if (!passed.layers.empty()) {
      layers::Layer& before = passed.layers.back();
      before.next_gradient = layer.gradient;
      before.next_weight = layer.parameters.weight;
      before.next_units = layer.units;
    }
    passed.layers.push_back(layer);
    kernels_->run(layers::Pass{layer});
    passed.kept.push_back(values);
  }

  std::vector<sdk::DenseLayer> layers_;
  const kernels::Kernels* kernels_ = nullptr;  ///< while it trains
};

}  // namespace

std::unique_ptr<Steps> make_layer_steps(LoadedJob& job, const Device& device,
                                        std::vector<sdk::DenseLayer> layers) {
  const int64_t rows = job.plan.at(Phase::training).order.batch_size;
  const int64_t paid_rows = std::max(rows, kRowsOfBlock);
  int64_t products = 0;
  bool saves_many_kernels = false;
  for (const sdk::DenseLayer& layer : layers) {
    if (norm_of(layer) == fused_mlp::Norm::layer ||
        paid_rows * layer.weight.size(1) > kMostProductsOfUnit) {
      return nullptr;
    }
    products += paid_rows * layer.weight.numel();
    saves_many_kernels = saves_many_kernels || layer.dropout > 0 || !layer.norm.kind.empty();
  }
  if (!saves_many_kernels || rows > kMostLayerRows || products > kMostProductsOfPass ||
      !device.has_layer_kernels()) {
    return nullptr;
  }
  return std::make_unique<LayerSteps>(job, device.id(), std::move(layers));
}

}  // namespace packrun::worker
