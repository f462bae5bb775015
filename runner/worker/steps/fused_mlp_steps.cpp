#include "runner/worker/steps/fused_mlp_steps.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

using fused_mlp::Activation;

const std::map<std::string, Activation>& activations() {
  static const std::map<std::string, Activation> table{
      {"", Activation::identity},       {"relu", Activation::relu}, {"tanh", Activation::tanh},
      {"sigmoid", Activation::sigmoid}, {"gelu", Activation::gelu}, {"silu", Activation::silu}};
  return table;
}

/// Whether the layers' tensors are just the model's state, each once, and all are trained.
bool are_whole_model(const std::vector<sdk::DenseLayer>& layers, const PluginModel& model) {
  std::set<const void*> unseen;
  for (const at::Tensor& tensor : model.whole_state()) {
    unseen.insert(tensor.unsafeGetTensorImpl());
  }
  const auto is_own = [&](const at::Tensor& tensor) {
    return unseen.erase(tensor.unsafeGetTensorImpl()) == 1 && tensor.requires_grad() &&
           tensor.is_contiguous() && tensor.scalar_type() == at::kFloat;
  };
  return std::ranges::all_of(layers,
                             [&](const sdk::DenseLayer& layer) {
                               return is_own(layer.weight) && is_own(layer.bias);
                             }) &&
         unseen.empty();
}

/// The width of the input and of each layer's output; empty unless the kernel can take the layers.
std::vector<int64_t> widths_of(const std::vector<sdk::DenseLayer>& layers, const PluginModel& model,
                               const DataDescription& data) {
  if (layers.empty() || !layers.back().activation.empty() || data.inputs.size() != 1 ||
      data.inputs[0].storage == kernels::Storage::integers || !model.is_capturable() ||
      !are_whole_model(layers, model)) {
    return {};
  }
  std::vector<int64_t> widths{data.inputs[0].elements()};
  for (const auto& [weight, bias, activation] : layers) {
    if (bias.dim() != 1 || !weight.sizes().equals({bias.size(0), widths.back()}) ||
        bias.size(0) == 0 || !activations().contains(activation)) {
      return {};
    }
    widths.push_back(bias.size(0));
  }
  return widths;
}

bool allows_fusion(const JobPlan& plan) {
  const kernels::UpdateRule& rule = plan.update;
  // Clipping needs every gradient before any update. Padding would be 0 / 0 without an epsilon.
  return plan.may_fuse && plan.has(Phase::training) &&
         plan.arithmetic.precision != Precision::bf16 && rule.max_gradient_norm == 0 &&
         (rule.method == kernels::UpdateRule::Method::sgd || static_cast<float>(rule.epsilon) > 0);
}

}  // namespace

std::optional<Fusion> find_fusion(const JobPlan& plan, const DataDescription& data,
                                  const PluginModel& model, const Device& device) {
  if (!allows_fusion(plan)) {
    return std::nullopt;
  }
  std::vector<sdk::DenseLayer> layers = model.dense_layers();
  const std::vector<int64_t> widths = widths_of(layers, model, data);
  if (widths.empty()) {
    return std::nullopt;
  }
  const std::optional<fused_mlp::Loss> loss = Loss::fused_loss(plan, data, model, widths.back());
  const std::optional<fused_mlp::Layout> layout = device.fused_layout(
      {widths, plan.at(Phase::training).order.batch_size, plan.update.state_count()});
  if (!loss || !layout) {
    return std::nullopt;
  }
  return Fusion{std::move(layers), *layout, *loss};
}

void widen_scoring(JobPlan& plan, const PluginModel& model) {
  if (!plan.has(Phase::training) || model.has_fixed_batch() || model.has_loss()) {
    return;
  }
  int64_t widest = 0;
  for (const sdk::DenseLayer& layer : model.dense_layers()) {
    for (const int64_t size : layer.weight.sizes()) {
      widest = std::max(widest, size);
    }
  }
  if (widest > 0) {
    plan.widen_scoring(widest);
  }
}

void check_dense_layers(PluginModel& model, const DataDescription& data,
                        const sdk::Tensors& batch) {
  constexpr double kTolerance = 1e-4;
  const std::vector<sdk::DenseLayer> layers = model.dense_layers();
  if (widths_of(layers, model, data).empty()) {
    return;
  }
  const at::NoGradGuard no_gradients;
  at::Tensor values = batch.first().reshape({batch.first().size(0), -1});
  for (const auto& [weight, bias, name] : layers) {
    values = at::linear(values, weight, bias).contiguous();
    for (float& value : std::span(values.data_ptr<float>(), values.numel())) {
      value = fused_mlp::activate(activations().at(name), value).value;
    }
  }
  model.set_training(true);
  const sdk::Tensors outputs = model.forward(batch);
  const at::Tensor given = outputs.first().to(at::kFloat).flatten();
  const double scale = values.abs().max().item<double>();
  if (given.numel() != values.numel() ||
      !given.allclose(values.flatten(), 0, std::isfinite(scale) ? kTolerance * scale : 0, true)) {
    throw SettingError("model", "its dense_layers() do not compute what its forward() does",
                       "list every layer and activation there, or none");
  }
  if (!model.metrics(outputs, batch).empty()) {
    throw SettingError("model", "it has both dense_layers() and metrics() of its own",
                       "a fused step cannot call metrics(), so leave one of them out");
  }
}

FusedSteps::FusedSteps(const Fusion& fusion, const JobPlan& plan, const BatchFeed& feed,
                       const Optimizer& optimizer, const at::Tensor& sums)
    : feed_(&feed),
      gathered_(
          feed.make_room(fusion.layout.chunk_steps, plan.at(Phase::training).order.batch_size)),
      workspace_(at::empty({fusion.layout.workspace_floats}, sums.options().dtype(at::kFloat))),
      training_{.layout = fusion.layout,
                .rule = plan.update,
                .loss = fusion.loss,
                .position = feed.position(),
                .sums = sums.data_ptr<double>(),
                .workspace = workspace_.data_ptr<float>()} {
  for (size_t index = 0; index < fusion.layers.size(); ++index) {
    const auto& [weight, bias, activation] = fusion.layers[index];
    training_.layers[index] = {weight.data_ptr<float>(), bias.data_ptr<float>(),
                               optimizer.state_of(weight), optimizer.state_of(bias),
                               activations().at(activation)};
  }
}

void FusedSteps::run(int batches, int64_t rows, const kernels::Kernels& kernels) {
  training_.gather = feed_->plan_gather(batches, rows, gathered_);
  kernels.run(training_);
}

}  // namespace packrun::worker
