#include "runner/worker/steps/fused_mlp_steps.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/steps/autograd_steps.h"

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

bool has_recipe(const JobPlan& plan, const DataDescription& data) {
  return plan.update.run_count() > plan.update.state_count() || !plan.groups.empty() ||
         plan.mixup_alpha > 0 || plan.label_smoothing > 0 || !plan.class_weights.empty() ||
         data.ignored_label;
}

fused_mlp::Recipe::Rates rounded_rates(kernels::Rates rates) {
  return {static_cast<float>(rates.learning_rate), static_cast<float>(rates.weight_decay)};
}

/// The job's loss, if the kernel has it, for a model that gives `outputs` numbers for a sample.
std::optional<fused_mlp::Loss> fused_loss(const LoadedJob& job, int64_t outputs) {
  const DataDescription& data = job.description();
  const LossKind loss = choose_loss(job.plan, data, job.model);
  if (loss == LossKind::none || loss == LossKind::model) {
    return std::nullopt;
  }
  const int64_t answers = data.target.value().elements();
  if (loss == LossKind::cross_entropy) {
    const bool has_one_label = data.classes > 0 && answers == 1 && outputs >= data.classes;
    return has_one_label ? std::optional(fused_mlp::Loss::cross_entropy) : std::nullopt;
  }
  const bool mixes_labels = data.classes > 0 && job.plan.mixup_alpha > 0;
  if (answers != outputs || (answers > 1 && is_scaled(loss, data)) || mixes_labels) {
    return std::nullopt;
  }
  return loss == LossKind::mse   ? fused_mlp::Loss::mse
         : loss == LossKind::mae ? fused_mlp::Loss::mae
                                 : fused_mlp::Loss::bce;
}

class FusedMlpSteps final : public AutogradSteps {
 public:
  FusedMlpSteps(LoadedJob& job, at::Device device, const std::vector<sdk::DenseLayer>& layers,
                const fused_mlp::Layout& layout, fused_mlp::Loss kind)
      : AutogradSteps(job, device),
        feed_(&feed(Phase::training)),
        gathered_(
            feed_->make_room(layout.chunk_steps, job.plan.at(Phase::training).order.batch_size)),
        workspace_(
            at::empty({layout.workspace_floats}, at::TensorOptions(device).dtype(at::kFloat))),
        training_{.layout = layout,
                  .rule = optimizer().rule(),
                  .loss = kind,
                  .position = feed_->position(),
                  .sums = sums().of(Phase::training).data_ptr<double>(),
                  .workspace = workspace_.data_ptr<float>()} {
    fused_mlp::Recipe& recipe = training_.recipe;
    recipe.moment_count = job.plan.update.state_count();
    recipe.labels = loss().label_rule();
    recipe.label_sums = sums().label_sums(Phase::training);
    for (size_t index = 0; index < layers.size(); ++index) {
      const auto& [weight, bias, activation] = layers[index];
      training_.layers[index] = {weight.data_ptr<float>(), bias.data_ptr<float>(),
                                 optimizer().state_of(weight), optimizer().state_of(bias),
                                 activations().at(activation)};
      recipe.weight_rates[index] = rounded_rates(optimizer().rates_of(weight));
      recipe.bias_rates[index] = rounded_rates(optimizer().rates_of(bias));
    }
    if (kind == fused_mlp::Loss::cross_entropy || kind == fused_mlp::Loss::bce) {
      sums().expect_accuracy();
    }
  }

  StepTraits traits() const override {
    // Long enough to hide the loading of the weights, and short enough to give others a turn.
    constexpr double kLaunchSeconds = 0.004;
    constexpr double kMostSteps = 2000;
    const double steps =
        std::clamp(kLaunchSeconds / training_.layout.step_seconds, 1.0, kMostSteps);
    return {.method = kFusedMethod, .steps_per_launch = static_cast<int>(steps)};
  }

  sdk::Tensors run(const Segment& segment, Lane& lane) override {
    if (segment.phase != Phase::training) {
      return AutogradSteps::run(segment, lane);
    }
    training_.gather = feed_->plan_gather(segment.batches, segment.rows, gathered_);
    lane.kernels().run(training_);
    return {};
  }

  void describe(Profile& profile) const override {
    constexpr int kBlockRegisters = 1 << 16;
    AutogradSteps::describe(profile);
    profile.is_fused = true;
    profile.kernels = {
        {.seconds = profile.step_seconds,
         .blocks = training_.layout.blocks,
         .threads = fused_mlp::kThreads,
         .registers_per_thread = kBlockRegisters / fused_mlp::kThreads,
         .shared_bytes = training_.layout.shared_floats * static_cast<int>(sizeof(float)),
         .name = "fused_steps_kernel"}};
  }

 private:
  const BatchFeed* feed_;
  std::vector<at::Tensor> gathered_;
  at::Tensor workspace_;
  fused_mlp::Training training_;
};

}  // namespace

std::unique_ptr<Steps> make_fused_mlp_steps(LoadedJob& job, const Device& device) {
  if (!allows_fusion(job.plan) || job.model.has_python_optimizer()) {
    return nullptr;
  }
  const std::vector<sdk::DenseLayer> layers = job.model.dense_layers();
  const std::vector<int64_t> widths = widths_of(layers, job.model, job.description());
  if (widths.empty()) {
    return nullptr;
  }
  const std::optional<fused_mlp::Loss> loss = fused_loss(job, widths.back());
  const std::optional<fused_mlp::Layout> layout = device.fused_layout(
      {widths, job.plan.at(Phase::training).order.batch_size, job.plan.update.run_count(),
       has_recipe(job.plan, job.description()), job.plan.update.accumulation.batches_per_step});
  return loss && layout ? std::make_unique<FusedMlpSteps>(job, device.id(), layers, *layout, *loss)
                        : nullptr;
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

}  // namespace packrun::worker
