#include "runner/worker/checks/lookahead.h"

#include <ATen/core/grad_mode.h>

#include "runner/worker/checks/tried_batches.h"
#include "runner/worker/device/generators.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/steps/loss.h"

namespace packrun::worker {
namespace {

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
    const sdk::Tensors outputs = model.forward(with_other_future(
        tried_batch(dataset, plan.at(phase), model), first_changed, input.value_count));
    const at::Tensor& prediction = prediction_among(outputs, data);
    return prediction.dim() > 1 && prediction.size(1) == length
               ? prediction.detach().slice(1, 0, cut).clone()
               : at::Tensor();
  };
  const at::Tensor past = predict_past(length);
  // A model that carries state from batch to batch differs even from itself.
  return outputs_differ(past, predict_past(cut)) && !outputs_differ(past, predict_past(length));
}

}  // namespace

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
  const at::Tensor matches = next.eq(batch[kTargetName].slice(1, 0, -1));
  // A run of one value, such as padding, would match labels of any meaning.
  const at::Tensor at_changes = matches.masked_select(next.ne(batch[kInputName].slice(1, 0, -1)));
  const auto is_mostly_true = [](const at::Tensor& flags) {
    return flags.to(at::kFloat).mean().item<double>() >= kLeastShare;
  };
  return at_changes.numel() >= kLeastChanges && is_mostly_true(at_changes) &&
         is_mostly_true(matches);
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
