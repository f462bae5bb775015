#include "runner/worker/checks/model_checks.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/library.h>

#include <map>
#include <set>

#include "runner/worker/device/generators.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/state/checkpoint.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {
namespace {

using Leaves = std::map<const void*, at::Tensor>;

/// The tensors that gradients would flow back to.
Leaves leaves_behind(const sdk::Tensors& results) {
  std::vector<const torch::autograd::Node*> pending;
  for (const auto& [name, tensor] : results) {
    pending.push_back(tensor.defined() ? tensor.grad_fn().get() : nullptr);
  }
  std::set<const torch::autograd::Node*> seen{nullptr};
  Leaves leaves;
  while (!pending.empty()) {
    const torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) {
      continue;
    }
    if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      leaves[leaf->variable.unsafeGetTensorImpl()] = leaf->variable;
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) {
      pending.push_back(edge.function.get());
    }
  }
  return leaves;
}

bool wants_own_loss(const JobPlan& plan) {
  return plan.loss.empty() || plan.loss == "model";
}

/// Runs a batch of the job's main phase, and the model's own loss.
Leaves run_batch(const JobPlan& plan, const Dataset& dataset, PluginModel& model, int64_t number) {
  const at::AutoGradMode gradients(plan.has(Phase::training));
  model.set_training(plan.has(Phase::training));
  const sdk::Tensors batch = tried_batch(dataset, plan.at(plan.main_phase()), model, number);
  sdk::Tensors results = model.forward(batch);
  if (wants_own_loss(plan) && model.has_loss() && plan.has(Phase::training)) {
    results.add("loss", model.loss(results, batch));
  }
  return leaves_behind(results);
}

/// A leaf that forward() makes for itself is a new one each time.
void check_parameters(const PluginModel& model, Leaves first, const Leaves& second) {
  for (const at::Tensor& tensor : model.whole_state()) {
    first.erase(tensor.unsafeGetTensorImpl());
  }
  std::vector<std::string> shapes;
  for (const auto& [identity, tensor] : first) {
    if (second.contains(identity)) {
      shapes.push_back(c10::str(tensor.sizes()));
    }
  }
  if (!shapes.empty()) {
    std::ranges::sort(shapes);
    throw SettingError(
        "model",
        "the model uses a layer or parameter that is not registered, and so would not be trained, "
        "saved or loaded; the shapes are " +
            c10::Join(", ", shapes),
        "pass it through register_module() or register_parameter(), or list it in "
        "parameter_tensors(); a constant must not require a gradient");
  }
}

/// Whether an operator is a dropout, or a norm with running statistics, in training mode.
bool is_in_training_mode(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> given) {
  const bool is_mask = schema.name().find("dropout") != std::string::npos ||
                       schema.name().find("bernoulli") != std::string::npos;
  bool follows_mode = false;
  bool trains = true;
  for (size_t index = 0; index < given.size(); ++index) {
    const std::string& name = schema.arguments()[index].name();
    const c10::IValue& value = given[index];
    if (name == "dropout" || name == "dropout_p" || (name == "p" && is_mask)) {
      follows_mode = value.isDouble() && value.toDouble() > 0 && value.toDouble() < 1;
    } else if (name == "running_mean") {
      follows_mode = value.isTensor() && value.toTensor().defined() &&
                     !schema.name().ends_with("_no_training");
    } else if (name == "train" || name == "training" || name == "use_input_stats") {
      trains = value.isBool() && value.toBool();
    }
  }
  return follows_mode && trains;
}

// LibTorch leaves this key to others. It comes before autograd, which takes dropout apart.
constexpr auto kWatchingKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local std::string operator_in_training_mode;
thread_local bool has_flattened_positions = false;

void watch_operator(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto given = torch::jit::last(*stack, schema.arguments().size());
  if (is_in_training_mode(schema, given)) {
    operator_in_training_mode = schema.name();
  }
  const std::string& name = schema.name();
  const bool reshapes = name == "aten::flatten" || name == "aten::reshape" ||
                        name == "aten::view" || name == "aten::_unsafe_view";
  const at::Tensor before = reshapes ? given.front().toTensor() : at::Tensor();
  const c10::impl::ExcludeDispatchKeyGuard below(kWatchingKey);
  op.callBoxed(stack);
  if (reshapes && before.dim() >= 3) {
    const int64_t positions = before.size(-1) * before.size(-2);
    const at::IntArrayRef after = stack->back().toTensor().sizes();
    has_flattened_positions =
        has_flattened_positions || (positions > 1 && !after.empty() && after.back() >= positions);
  }
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<watch_operator>());
}

/// A layer that starts at zero would hide from a check whatever comes before it.
void randomise_zeros(const PluginModel& model) {
  constexpr double kLargest = 0.05;
  for (const auto& [name, tensor] : model.parameters()) {
    if (tensor.is_floating_point() && tensor.is_contiguous() && !tensor.any().item<bool>()) {
      tensor.detach().uniform_(0, kLargest);
    }
  }
}

/// By more than rounding.
bool outputs_differ(const at::Tensor& one, const at::Tensor& other) {
  constexpr double kTolerance = 1e-4;
  if (!one.defined() || !other.defined() || one.numel() == 0 || one.sizes() != other.sizes()) {
    return false;
  }
  const auto finite = [](const at::Tensor& tensor) {
    return tensor.to(at::kDouble).nan_to_num(0, 0, 0);
  };
  return finite(one).sub(finite(other)).abs().max().item<double>() >
         kTolerance * finite(one).abs().max().item<double>();
}

sdk::Tensors evaluate(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  const Phase phase = evaluating_phase(plan);
  const at::AutoGradMode gradients(phase == Phase::training);
  model.set_training(phase == Phase::training);
  const sdk::Tensors batch = tried_batch(dataset, plan.at(phase), model);
  seed_cpu_generator(0);
  return model.forward(batch);
}

void check_evaluation_mode(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  operator_in_training_mode.clear();
  const c10::impl::IncludeDispatchKeyGuard watching(kWatchingKey);
  evaluate(plan, dataset, model);
  if (!operator_in_training_mode.empty()) {
    throw SettingError(
        "model",
        c10::str("`", operator_in_training_mode,
                 "` stays in training mode while the model is evaluated"),
        "pass its layer through register_module(), or give it is_training(); if that is meant, "
        "as in Monte Carlo dropout, state `stochastic_eval: true`");
  }
}

/// Whether a model with the same tensors takes samples that are twice as high and as wide.
bool takes_another_size(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                        const PluginModel& model) {
  DataDescription larger = dataset.description();
  const std::vector<int64_t> shape = larger.find_input(kInputName)->shape;
  const size_t first_axis = shape.size() >= 3 ? 1 : 0;  // channels stay
  const Phase phase = evaluating_phase(plan);
  sdk::Tensors batch;
  for (const auto& [name, tensor] : tried_batch(dataset, plan.at(phase), model)) {
    const auto input = std::ranges::find(larger.inputs, name, &FieldDescription::name);
    std::vector<int64_t> repeats(static_cast<size_t>(tensor.dim()), 1);
    if (input != larger.inputs.end() && input->shape == shape) {
      for (size_t axis = first_axis; axis < shape.size(); ++axis) {
        input->shape[axis] *= 2;
        repeats[axis + 1] = 2;
      }
    }
    batch.add(name, tensor.repeat(repeats));
  }
  try {
    PluginModel other(settings, plan, larger);
    if (!std::ranges::equal(model.saved_state(), other.saved_state(), &at::Tensor::is_same_size,
                            &sdk::NamedTensor::tensor, &sdk::NamedTensor::tensor)) {
      return false;
    }
    other.set_training(phase == Phase::training);
    other.forward(batch);
    return true;
  } catch (const SettingError&) {
    return false;
  }
}

bool flattens_positions(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  has_flattened_positions = false;
  const c10::impl::IncludeDispatchKeyGuard watching(kWatchingKey);
  evaluate(plan, dataset, model);
  return has_flattened_positions;
}

/// False if the two have other tensors, as when the seed chooses the architecture.
bool copy_state(const PluginModel& from, const PluginModel& to) {
  const std::vector<at::Tensor> sources = from.whole_state();
  const std::vector<at::Tensor> targets = to.whole_state();
  if (!std::ranges::equal(sources, targets, &at::Tensor::is_same_size)) {
    return false;
  }
  for (size_t index = 0; index < sources.size(); ++index) {
    copy_if_writable(targets[index], sources[index]);
  }
  return true;
}

/// What a model registers is all that a weights file or a checkpoint gives to another.
void check_same_outputs(const JobPlan& plan, const Dataset& dataset, PluginModel& model,
                        PluginModel& twin) {
  randomise_zeros(model);
  if (!copy_state(model, twin)) {
    return;
  }
  const sdk::Tensors outputs = evaluate(plan, dataset, model);
  const auto agree = [](const sdk::NamedTensor& one, const sdk::NamedTensor& other) {
    return !outputs_differ(one.tensor, other.tensor);
  };
  if (!std::ranges::equal(outputs, evaluate(plan, dataset, twin), agree)) {
    throw SettingError(
        "model",
        "the model uses a buffer or other state that is not registered, and so would not be saved "
        "or loaded: a copy with the same registered tensors gives other outputs",
        "pass it through register_buffer(), or list it in buffer_tensors(), and change it only in "
        "place; for state on the host, return {.capturable = false} from traits()");
  }
}

/// A copy in which every value of the input, from the position `first` on, is another.
sdk::Tensors with_other_future(const sdk::Tensors& batch, int64_t first, int64_t value_count) {
  sdk::Tensors changed;
  for (const auto& [name, tensor] : batch) {
    changed.add(name, tensor.clone());
  }
  const at::Tensor future = changed[kInputName].slice(1, first);
  future.add_(1);
  if (value_count > 0) {
    future.remainder_(value_count);
  }
  return changed;
}

bool sees_ahead(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  const DataDescription& data = dataset.description();
  const FieldDescription& input = *data.find_input(kInputName);
  const int64_t length = input.shape.front();
  const int64_t cut = (length / 2) | 1;  // odd, so that it falls inside a block of attention
  const Phase phase = evaluating_phase(plan);
  const at::AutoGradMode gradients(phase == Phase::training);
  model.set_training(phase == Phase::training);
  randomise_zeros(model);
  const auto predict_past = [&](int64_t first_changed) {
    seed_cpu_generator(0);
    const sdk::Tensors batch = tried_batch(dataset, plan.at(phase), model);
    const sdk::Tensors outputs =
        model.forward(with_other_future(batch, first_changed, input.value_count));
    // The target has the input's shape.
    const at::Tensor prediction =
        with_classes_last(prediction_among(outputs, data), batch[kInputName], plan);
    return prediction.dim() > 1 && prediction.size(1) == length
               ? prediction.detach().slice(1, 0, cut).clone()
               : at::Tensor();
  };
  const at::Tensor past = predict_past(length);
  // A model that carries state from batch to batch differs even from itself.
  return outputs_differ(past, predict_past(cut)) && !outputs_differ(past, predict_past(length));
}

}  // namespace

void check_declared_loss(const JobPlan& plan, const Dataset& dataset, PluginModel& model) {
  if (model.has_loss() || !wants_own_loss(plan)) {
    return;
  }
  const at::AutoGradMode gradients(plan.has(Phase::training));
  model.set_training(plan.has(Phase::training));
  const sdk::Tensors batch = tried_batch(dataset, plan.at(plan.main_phase()), model);
  if (model.computes_loss(batch)) {
    throw SettingError("model", "the model overrides loss(), but its traits() lack `has_loss`",
                       "return {.has_loss = true} from traits(), or name another `loss`");
  }
}

void check_registration(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                        PluginModel& model, PluginModel& twin) {
  Leaves first = run_batch(plan, dataset, model, 0);
  check_parameters(model, std::move(first), run_batch(plan, dataset, model, 1));
  if (model.is_capturable()) {
    // As many batches, so that a counter agrees, but others, so that a running mean does not.
    run_batch(plan, dataset, twin, 2);
    run_batch(plan, dataset, twin, 3);
    check_same_outputs(plan, dataset, model, twin);
  }
  if (evaluating_phase(plan) != Phase::training && !settings.get_or("stochastic_eval", false)) {
    check_evaluation_mode(plan, dataset, model);
  }
}

void check_pools(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                 PluginModel& model) {
  // Neither sign is enough: a model may flatten what it has pooled, and an export takes one size.
  if (flattens_positions(plan, dataset, model) &&
      !takes_another_size(settings, plan, dataset, model)) {
    const DataDescription& data = dataset.description();
    throw SettingError(
        "dataset",
        c10::str("the model flattens its input, so weights for the shape ",
                 at::IntArrayRef(data.trained_shape), " would meet the values of ",
                 at::IntArrayRef(data.find_input(kInputName)->shape), " at other places"),
        "give the samples the shape that they had in training; to train on this one, leave the "
        "layer after the flattening out with `weights_skip`");
  }
}

bool predicts_next_position(const Dataset& dataset, Split split) {
  constexpr int64_t kSamplesTried = 64;
  constexpr int64_t kLeastChanges = 8;
  constexpr double kLeastShare = 0.75;  // the rest may be ends of sequences, before padding
  const DataDescription& data = dataset.description();
  const FieldDescription* input = data.find_input(kInputName);
  if (input == nullptr || !data.target || !data.has_target[split] || data.target_is_input ||
      input->shape.empty() || input->shape.front() < 2 || input->shape != data.target->shape) {
    return false;
  }
  const int64_t rows = input->shape.size() == 1 ? std::min(kSamplesTried, data.samples[split]) : 2;
  const sdk::Tensors batch = read_batch(dataset, split, rows);
  const at::Tensor next = batch[kInputName].slice(1, 1);
  const at::Tensor target = batch[kTargetName].slice(1, 0, -1);
  const at::Tensor matches = next.eq(target);
  const at::Tensor counts = data.ignored_label ? target.ne(*data.ignored_label) : target.eq(target);
  // A run of one value, such as padding, would match labels of any meaning.
  const at::Tensor at_changes =
      matches.masked_select(next.ne(batch[kInputName].slice(1, 0, -1)).logical_and(counts));
  const auto is_mostly_true = [](const at::Tensor& flags) {
    return flags.to(at::kFloat).mean().item<double>() >= kLeastShare;
  };
  return at_changes.numel() >= kLeastChanges && is_mostly_true(at_changes) &&
         is_mostly_true(matches.masked_select(counts));
}

void check_causal(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                  PluginModel& model) {
  const bool has_own_loss = choose_loss(plan, dataset.description(), model) == LossKind::model;
  if ((has_own_loss && settings.get_or("bidirectional", false)) ||
      !sees_ahead(plan, dataset, model)) {
    return;
  }
  std::string suggestion = settings.has(kCausalKey)
                               ? "set `model.causal: true`"
                               : "mask the model, so that no position sees a later one";
  if (has_own_loss) {
    suggestion += "; if its own loss allows for that, state `bidirectional: true`";
  }
  throw SettingError("model",
                     "the target is the next position's input, and this model sees its answers: "
                     "its predictions change with later inputs",
                     suggestion);
}

}  // namespace packrun::worker
