#include "runner/worker/steps/fused_mlp_steps.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/steps/autograd_steps.h"
#include "runner/worker/steps/dense_chain.h"
#include "runner/worker/steps/layer_steps.h"

namespace packrun::worker {
namespace {

bool allows_fusion(const JobPlan& plan) {
  const kernels::UpdateRule& rule = plan.update;
  // Padding would be 0 / 0 without an epsilon.
  return plan.may_fuse && plan.has(Phase::training) &&
         (rule.method == kernels::UpdateRule::Method::sgd || static_cast<float>(rule.epsilon) > 0);
}

bool has_recipe(const JobPlan& plan, const DataDescription& data) {
  return plan.update.run_count() > plan.update.state_count() || !plan.groups.empty() ||
         plan.mixup_alpha > 0 || plan.label_smoothing > 0 || !plan.class_weights.empty() ||
         data.ignored_label;
}

fused_mlp::ChainShape chain_shape(const LoadedJob& job, const std::vector<sdk::DenseLayer>& layers,
                                  const std::vector<int64_t>& widths) {
  const kernels::UpdateRule& rule = job.plan.update;
  fused_mlp::ChainShape shape{.widths = widths,
                              .batch_size = job.plan.at(Phase::training).order.batch_size,
                              .state_count = rule.run_count(),
                              .has_recipe = has_recipe(job.plan, job.description()),
                              .batches_per_step = rule.accumulation.batches_per_step,
                              .clips = rule.max_gradient_norm > 0,
                              .is_bf16 = job.plan.arithmetic.precision == Precision::bf16,
                              .recipe_count = rule.run_count() - rule.state_count()};
  for (size_t index = 0; index < layers.size(); ++index) {
    shape.has_dropout |= layers[index].dropout > 0;
    shape.lacks_biases |= !layers[index].bias.defined();
    shape.norms.at(index) = norm_of(layers[index]).value();
  }
  return shape;
}

/// `ema` averages running statistics too, which the kernel does not.
bool averages_statistics(const JobPlan& plan, const std::vector<sdk::DenseLayer>& layers) {
  return plan.update.average_share > 0 &&
         std::ranges::any_of(layers, [](const sdk::DenseLayer& layer) {
           return layer.norm.running_mean.defined();
         });
}

template <typename Number>
Number* numbers_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<Number>() : nullptr;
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
      const sdk::DenseLayer& layer = layers[index];
      const sdk::DenseNorm& norm = layer.norm;
      const fused_mlp::Parameter weight = parameter_of(layer.weight);
      const fused_mlp::Parameter bias = parameter_of(layer.bias);
      training_.layers[index] = {weight.values, bias.values, weight.state, bias.state,
                                 activation_of(layer).value()};
      recipe.weight_rates[index] = weight.rates;
      recipe.bias_rates[index] = bias.rates;
      training_.options[index] = {{{parameter_of(norm.weight), parameter_of(norm.bias)},
                                   static_cast<float>(norm.eps),
                                   static_cast<float>(norm.momentum),
                                   numbers_or_null<float>(norm.running_mean),
                                   numbers_or_null<float>(norm.running_var),
                                   numbers_or_null<int64_t>(norm.num_batches_tracked)},
                                  fused_mlp::Dropout::of(layer.dropout)};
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
  fused_mlp::Parameter parameter_of(const at::Tensor& tensor) const {
    if (!tensor.defined()) {
      return {};
    }
    const kernels::Rates rates = optimizer().rates_of(tensor);
    return {tensor.data_ptr<float>(),
            optimizer().state_of(tensor),
            {static_cast<float>(rates.learning_rate), static_cast<float>(rates.weight_decay)}};
  }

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
  std::vector<sdk::DenseLayer> layers = job.model.dense_layers();
  const std::vector<int64_t> widths = widths_of(layers, job.model, job.description());
  const std::optional<fused_mlp::Loss> loss =
      widths.empty() ? std::nullopt : fused_loss(job, widths.back());
  if (!loss) {
    return nullptr;
  }
  const fused_mlp::ChainShape shape = chain_shape(job, layers, widths);
  const std::optional<fused_mlp::Layout> layout = device.fused_layout(shape);
  if (!layout || averages_statistics(job.plan, layers)) {
    return shape.is_bf16 ? nullptr : make_layer_steps(job, device, std::move(layers));
  }
  return std::make_unique<FusedMlpSteps>(job, device.id(), layers, *layout, *loss);
}

}  // namespace packrun::worker
