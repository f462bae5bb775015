#include "runner/worker/steps/dense_chain.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "runner/worker/device/generators.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

template <typename Kind>
std::optional<Kind> kind_named(const std::map<std::string, Kind>& kinds, const std::string& name) {
  const auto found = kinds.find(name);
  return found == kinds.end() ? std::nullopt : std::optional(found->second);
}

/// Whether the layers' tensors are just the model's state, each once, and all weights are trained.
bool are_whole_model(const std::vector<sdk::DenseLayer>& layers, const PluginModel& model) {
  std::set<const void*> unseen;
  for (const at::Tensor& tensor : model.whole_state()) {
    unseen.insert(tensor.unsafeGetTensorImpl());
  }
  const auto is_own = [&](const at::Tensor& tensor, bool is_trained,
                          at::ScalarType type = at::kFloat) {
    return !tensor.defined() || (unseen.erase(tensor.unsafeGetTensorImpl()) == 1 &&
                                 tensor.requires_grad() == is_trained && tensor.is_contiguous() &&
                                 tensor.scalar_type() == type);
  };
  return std::ranges::all_of(layers,
                             [&](const sdk::DenseLayer& layer) {
                               const sdk::DenseNorm& norm = layer.norm;
                               return is_own(layer.weight, true) && is_own(layer.bias, true) &&
                                      is_own(norm.weight, true) && is_own(norm.bias, true) &&
                                      is_own(norm.running_mean, false) &&
                                      is_own(norm.running_var, false) &&
                                      is_own(norm.num_batches_tracked, false, at::kLong);
                             }) &&
         unseen.empty();
}

/// Whether the layer has just the tensors that its norm needs, in shapes that fit so many inputs.
bool fits_inputs(const sdk::DenseLayer& layer, int64_t inputs) {
  if (!layer.weight.defined() || layer.weight.dim() != 2 || layer.weight.size(1) != inputs ||
      layer.weight.size(0) == 0) {
    return false;
  }
  const auto is_vector = [&](const at::Tensor& tensor, bool is_wanted) {
    return is_wanted ? tensor.defined() && tensor.sizes().equals({layer.weight.size(0)})
                     : !tensor.defined();
  };
  const sdk::DenseNorm& norm = layer.norm;
  const bool has_statistics = norm_of(layer) == fused_mlp::Norm::batch;
  const at::Tensor& count = norm.num_batches_tracked;
  return is_vector(layer.bias, layer.bias.defined()) &&
         is_vector(norm.weight, !norm.kind.empty()) && is_vector(norm.bias, !norm.kind.empty()) &&
         is_vector(norm.running_mean, has_statistics) &&
         is_vector(norm.running_var, has_statistics) &&
         (!count.defined() || (has_statistics && count.numel() == 1));
}

bool has_known_options(const sdk::DenseLayer& layer) {
  // Without an epsilon, a norm's padding would be 0 / 0.
  return activation_of(layer) && norm_of(layer) && layer.dropout >= 0 && layer.dropout <= 1 &&
         (layer.norm.kind.empty() || static_cast<float>(layer.norm.eps) > 0);
}

/// A buffer, and what a batch of training should leave in it.
struct ExpectedBuffer {
  at::Tensor own;
  at::Tensor wanted;
};

/// What the kernel would compute, but with PyTorch's masks. It changes no buffer.
at::Tensor through_layer(const sdk::DenseLayer& layer, const at::Tensor& x,
                         std::vector<ExpectedBuffer>& buffers) {
  const auto copy_of = [&](const at::Tensor& buffer) {
    buffers.push_back({buffer, buffer.clone()});
    return buffers.back().wanted;
  };
  const sdk::DenseNorm& norm = layer.norm;
  at::Tensor values = at::linear(x, layer.weight, layer.bias);
  if (norm_of(layer) == fused_mlp::Norm::layer) {
    values = at::layer_norm(values, norm.weight.sizes(), norm.weight, norm.bias, norm.eps);
  } else if (norm_of(layer) == fused_mlp::Norm::batch) {
    values = at::batch_norm(values, norm.weight, norm.bias, copy_of(norm.running_mean),
                            copy_of(norm.running_var),
                            /*training=*/true, norm.momentum, norm.eps, /*cudnn_enabled=*/false);
  }
  if (norm.num_batches_tracked.defined()) {
    copy_of(norm.num_batches_tracked).add_(1);
  }
  values = values.contiguous();
  const fused_mlp::Activation activation = activation_of(layer).value();
  for (float& value : std::span(values.data_ptr<float>(), values.numel())) {
    value = fused_mlp::activate(activation, value).value;
  }
  return at::dropout(values, layer.dropout, /*train=*/true);
}

bool is_within_rounding(const at::Tensor& given, const at::Tensor& wanted) {
  constexpr double kTolerance = 1e-4;
  const double scale = wanted.nan_to_num(0, 0, 0).abs().max().item<double>();
  return given.numel() == wanted.numel() &&
         given.to(at::kFloat)
             .flatten()
             .allclose(wanted.to(at::kFloat).flatten(), 0, kTolerance * scale, true);
}

}  // namespace

std::optional<fused_mlp::Activation> activation_of(const sdk::DenseLayer& layer) {
  using enum fused_mlp::Activation;
  return kind_named<fused_mlp::Activation>({{"", identity},
                                            {"relu", relu},
                                            {"tanh", tanh},
                                            {"sigmoid", sigmoid},
                                            {"gelu", gelu},
                                            {"silu", silu}},
                                           layer.activation);
}

std::optional<fused_mlp::Norm> norm_of(const sdk::DenseLayer& layer) {
  using fused_mlp::Norm;
  return kind_named<Norm>({{"", Norm::none}, {"batch", Norm::batch}, {"layer", Norm::layer}},
                          layer.norm.kind);
}

std::vector<int64_t> widths_of(const std::vector<sdk::DenseLayer>& layers, const PluginModel& model,
                               const DataDescription& data) {
  if (layers.empty() || layers.size() > fused_mlp::kMostLayers ||
      !layers.back().activation.empty() || layers.back().dropout != 0 ||
      !layers.back().norm.kind.empty() || data.inputs.size() != 1 ||
      data.inputs[0].storage == kernels::Storage::integers || !model.is_capturable() ||
      !model.frozen_buffers().empty() || !are_whole_model(layers, model)) {
    return {};
  }
  std::vector<int64_t> widths{data.inputs[0].elements()};
  for (const sdk::DenseLayer& layer : layers) {
    if (!has_known_options(layer) || !fits_inputs(layer, widths.back())) {
      return {};
    }
    widths.push_back(layer.weight.size(0));
  }
  return widths;
}

void check_dense_layers(PluginModel& model, const DataDescription& data,
                        const sdk::Tensors& batch) {
  const std::vector<sdk::DenseLayer> layers = model.dense_layers();
  if (widths_of(layers, model, data).empty()) {
    return;
  }
  const at::NoGradGuard no_gradients;
  model.set_training(true);
  // This also puts a Python job's own generator in place, which would undo the seeding below.
  const bool has_metrics = !model.metrics(model.forward(batch), batch).empty();

  seed_cpu_generator(0);
  std::vector<ExpectedBuffer> buffers;
  at::Tensor values = batch.first().reshape({batch.first().size(0), -1}).to(at::kFloat);
  for (const sdk::DenseLayer& layer : layers) {
    values = through_layer(layer, values, buffers);
  }
  seed_cpu_generator(0);
  if (!is_within_rounding(model.forward(batch).first(), values) ||
      !std::ranges::all_of(buffers, [](const ExpectedBuffer& buffer) {
        return is_within_rounding(buffer.own, buffer.wanted);
      })) {
    throw SettingError("model", "its dense_layers() do not compute what its forward() does",
                       "list every layer, norm, activation and dropout there, or none");
  }
  if (has_metrics) {
    throw SettingError("model", "it has both dense_layers() and metrics() of its own",
                       "a fused step cannot call metrics(), so leave one of them out");
  }
}

}  // namespace packrun::worker
