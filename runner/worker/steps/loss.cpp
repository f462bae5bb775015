#include "runner/worker/steps/loss.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/l1_loss.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "formats/weights/name_patterns.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/steps/metric_sums.h"

namespace packrun::worker {
namespace {

constexpr std::array kLossNames{"none", "cross_entropy", "mse", "mae", "bce", "model"};

[[noreturn]] void refuse_output(const at::Tensor& prediction, const at::Tensor& target,
                                const std::string& wanted) {
  throw SettingError(
      "model",
      c10::str("for a batch whose target has the shape ", target.sizes(), " the model gives ",
               prediction.sizes(), ", and the loss needs ", wanted),
      prediction.dim() == 0
          ? "if that number is the model's own loss, state `loss: model`"
          : "check that the model was made for this data, and the data set's `target`; "
            "`ignore_index` names a label, such as 255, that stands for no class");
}

void check_class_count(int64_t outputs, const DataDescription& data) {
  const std::string message = c10::str("it has ", outputs, outputs == 1 ? " output" : " outputs",
                                       ", and the data has ", data.classes, " classes");
  if (outputs < data.classes) {
    throw SettingError("model", message,
                       outputs == 1
                           ? "one logit for two classes goes with `loss: bce`, and a quantity with "
                             "`target: values`"
                           : "labels must run from 0 to one less than the number of outputs, or "
                             "be `ignore_index`");
  }
  if (data.plugin_numbered_classes) {
    throw SettingError("dataset", message,
                       "list the model's text labels, in its order, in the data set's `labels`; "
                       "for numbers, state `classes`");
  }
}

bool is_loss_or_number(const sdk::NamedTensor& output) {
  return output.name == "loss" || !output.tensor.defined() || output.tensor.dim() == 0;
}

bool may_be_loss(const sdk::NamedTensor& output) {
  // The first two are the names of outputs that the model left unnamed.
  static const formats::NamePatterns names{"output", "output.*",  "*[Ll]oss*", "*nll*",
                                           "*elbo*", "objective", "cost"};
  const auto& [name, tensor] = output;
  return tensor.defined() && tensor.is_floating_point() &&
         (name == "loss" || (tensor.dim() == 0 && formats::matches_any(names, name)));
}

/// For a job that names no loss, and would get a built-in one.
void refuse_unused_loss(const sdk::Tensors& outputs) {
  const auto found = std::ranges::find_if(outputs, may_be_loss);
  if (found != outputs.end()) {
    throw SettingError(
        "loss", c10::str("its output `", found->name, "` may be a loss, and the job names none"),
        "state `loss: model` to use the model's own, or name another `loss` to leave it unused");
  }
}

}  // namespace

const char* name_of(LossKind loss) {
  return kLossNames.at(static_cast<size_t>(loss));
}

bool is_scaled(LossKind loss, const DataDescription& data) {
  return !data.target_deviation.empty() && (loss == LossKind::mse || loss == LossKind::mae);
}

bool fits_values(const at::Tensor& output, const FieldDescription& target) {
  if (output.dim() == 0 || output.numel() != output.size(0) * target.elements()) {
    return false;
  }
  std::vector<int64_t> given = output.sizes().slice(1).vec();
  std::vector<int64_t> wanted = target.shape;
  std::erase(given, 1);
  std::erase(wanted, 1);
  return given.size() <= 1 || wanted.size() <= 1 || given == wanted;
}

const at::Tensor& prediction_among(const sdk::Tensors& outputs, const DataDescription& data) {
  for (const sdk::NamedTensor& output : outputs) {
    if (data.target && data.classes == 0 && !is_loss_or_number(output) &&
        fits_values(output.tensor, *data.target)) {
      return output.tensor;
    }
  }
  const auto found = std::ranges::find_if_not(outputs, is_loss_or_number);
  return found == outputs.end() ? outputs.first() : found->tensor;
}

LossKind choose_loss(const JobPlan& plan, const DataDescription& data, const PluginModel& model) {
  if (model.is_lightning()) {
    return LossKind::none;
  }
  if (model.has_python_loss() || plan.loss == "model" || (plan.loss.empty() && model.has_loss())) {
    return LossKind::model;
  }
  const bool trains = plan.has(Phase::training);
  const Split split = plan.at(trains ? Phase::training : Phase::scoring).split;
  if (!data.has_target[split]) {
    if (trains || !plan.saves_predictions) {
      throw SettingError("dataset", c10::str("`", name_of(split), "` has no target `y`"),
                         trains
                             ? "give it one; without labels, use `target: input` or `loss: model`"
                             : "give it one, or ask for `save.predictions`");
    }
    return LossKind::none;
  }
  if (plan.loss.empty()) {
    return data.classes > 0 ? LossKind::cross_entropy : LossKind::mse;
  }
  const auto loss =
      static_cast<LossKind>(std::ranges::find(kLossNames, plan.loss) - kLossNames.begin());
  const int64_t most_classes = loss == LossKind::bce ? 2 : 0;
  if (loss != LossKind::cross_entropy && data.classes > most_classes) {
    throw SettingError(
        "loss",
        c10::str("`loss: ", plan.loss, "` does not suit labels of ", data.classes, " classes"),
        "use cross_entropy, or set `target: values` on the data set");
  }
  if (loss == LossKind::cross_entropy && data.classes == 0 && data.target.value().elements() == 1) {
    throw SettingError("loss", "cross entropy needs class labels, and `y` holds values",
                       "use mse or mae");
  }
  return loss;
}

at::Tensor with_classes_last(const at::Tensor& logits, const at::Tensor& labels,
                             const JobPlan& plan) {
  if (labels.dim() < 2 || logits.dim() != labels.dim() + 1) {
    return logits;
  }
  const at::IntArrayRef positions = labels.sizes().slice(1);
  const bool may_be_last = logits.sizes().slice(1, positions.size()) == positions;
  const bool is_first =
      logits.sizes().slice(2) == positions && (plan.has_classes_first || !may_be_last);
  return is_first ? logits.movedim(1, -1) : logits;
}

sdk::Tensors in_target_units(const sdk::Tensors& outputs, const DataDescription& data) {
  const int64_t numbers = std::ssize(data.target_mean);
  sdk::Tensors converted;
  for (const auto& [name, tensor] : outputs) {
    const bool is_scaled_prediction = numbers > 0 &&
                                      tensor.is_same(prediction_among(outputs, data)) &&
                                      tensor.numel() == tensor.size(0) * numbers;
    converted.add(name, is_scaled_prediction
                            ? tensor.reshape({-1, numbers})
                                  .mul(at::tensor(data.target_deviation, at::kDouble))
                                  .add(at::tensor(data.target_mean, at::kDouble))
                                  .view(tensor.sizes())
                            : tensor);
  }
  return converted;
}

Loss::Loss(const JobPlan& plan, const DataDescription& data, PluginModel& model, MetricSums& sums)
    : loss_(sums.loss()),
      is_assumed_(plan.loss.empty() && loss_ != LossKind::model),
      plan_(&plan),
      data_(&data),
      model_(&model),
      sums_(&sums),
      one_(at::ones({}, sums.all().device())) {
  if (is_scaled(loss_, data) && data.target_deviation.size() > 1) {
    target_units_ = at::tensor(data.target_deviation, at::kDouble).to(one_.device());
  }
  check_keys();
  label_rule_.smoothing = static_cast<float>(plan.label_smoothing);
  label_rule_.ignored = data.ignored_label.value_or(label_rule_.ignored);
  if (const std::vector<double>& weights = plan.class_weights; !weights.empty()) {
    class_weights_ = at::tensor(weights, at::kDouble).to(at::kFloat).to(one_.device());
    label_rule_.weights = class_weights_.const_data_ptr<float>();
    label_rule_.weight_count = static_cast<int>(weights.size());
    label_rule_.weight_sum =
        static_cast<float>(std::accumulate(weights.begin(), weights.end(), 0.0));
  }
}

void Loss::check_keys() const {
  // Python applies the keys to targets that differ in shape, or else refuses them.
  const bool is_left_to_python =
      model_->has_python_loss() && data_->has_whole_batches && !data_->target;
  if (loss_ == LossKind::cross_entropy || loss_ == LossKind::none || is_left_to_python) {
    return;
  }
  const auto refuse = [&](const char* key, const std::string& what) {
    throw SettingError(
        key,
        c10::str(what, " needs `loss: cross_entropy`, and this job has `", name_of(loss_), "`"),
        "state that loss, or do without");
  };
  if (plan_->label_smoothing > 0) {
    refuse("label_smoothing", "`label_smoothing`");
  }
  if (!plan_->class_weights.empty()) {
    refuse("class_weights", "`class_weights`");
  }
  if (data_->ignored_label && loss_ != LossKind::model) {
    refuse("loss", c10::str("ignoring the label ", *data_->ignored_label));
  }
  if (plan_->mixup_alpha > 0 && loss_ == LossKind::model && data_->classes > 0) {
    refuse("augment.mixup", "`augment.mixup` of class labels");
  }
}

void Loss::check_weight_count(int64_t outputs) const {
  const int64_t count = std::ssize(plan_->class_weights);
  if (count > 0 && count != outputs && !plan_->balances_classes) {
    throw SettingError(
        "class_weights",
        c10::str("`class_weights` lists ", count, ", and the model has ", outputs, " classes"),
        "give one for each, in the order of their numbers");
  }
}

BackwardSeed Loss::add_batch(Phase phase, const sdk::Tensors& outputs, const sdk::Tensors& batch,
                             const kernels::Kernels& kernels, const at::Tensor& own_share) {
  const at::Tensor* target = batch.find(kTargetName);
  const bool lacks_labels = target == nullptr && data_->target;
  if (loss_ == LossKind::none || lacks_labels) {
    return {};
  }
  if (is_assumed_) {
    refuse_unused_loss(outputs);
  }
  const at::Tensor& prediction = prediction_among(outputs, *data_);
  if (loss_ != LossKind::model && prediction.is_complex()) {
    throw SettingError("model", "its output is complex, and the job's loss takes real numbers",
                       "name a `loss` in Python");
  }
  const int64_t rows = batch.first().size(0);
  BackwardSeed seed;
  if (loss_ == LossKind::cross_entropy && data_->classes > 0) {
    seed = add_labelled(phase, with_classes_last(prediction, *target, *plan_), *target, kernels,
                        own_share);
  } else if (loss_ == LossKind::bce && data_->classes > 0 && own_share.defined()) {
    const at::Tensor labels = target->to(at::kFloat);  // the feed mixes only real numbers
    seed = {loss_on_values(phase, prediction, labels.flip(0).lerp(labels, own_share)), one_};
    sums_->add_loss(phase, seed.output, rows);
  } else {
    const at::Tensor loss = loss_ == LossKind::model ? loss_of_model(phase, outputs, batch)
                                                     : loss_on_values(phase, prediction, *target);
    if (target_units_.defined()) {
      const at::Tensor errors = prediction.detach()
                                    .reshape({rows, -1})
                                    .sub(target->reshape({rows, -1}))
                                    .mul(target_units_);
      sums_->add_loss(phase, (loss_ == LossKind::mse ? errors.square() : errors.abs()).mean(),
                      rows);
    } else {
      sums_->add_loss(phase, loss, rows);
    }
    seed = {loss.reshape({}).to(at::kFloat), one_};
  }
  const at::NoGradGuard no_gradients;
  if (loss_ == LossKind::model && target != nullptr && !prediction.is_complex()) {
    if (const at::Tensor logits = with_classes_last(prediction, *target, *plan_);
        fits_classes(logits, *target)) {
      sums_->add_guesses(phase, logits.argmax(-1), *target);
    }
  }
  sums_->add_own(phase, model_->metrics(outputs, batch), rows);
  return seed;
}

bool Loss::fits_classes(const at::Tensor& prediction, const at::Tensor& labels) const {
  // A pretrained model may know more classes than the data shows.
  return data_->classes > 0 && prediction.dim() == labels.dim() + 1 &&
         prediction.sizes().slice(0, labels.dim()) == labels.sizes() &&
         prediction.size(-1) >= data_->classes;
}

BackwardSeed Loss::add_labelled(Phase phase, const at::Tensor& prediction, const at::Tensor& labels,
                                const kernels::Kernels& kernels, const at::Tensor& own_share) {
  if (prediction.dim() == 2 && labels.dim() == 1 && prediction.size(1) != data_->classes) {
    check_class_count(prediction.size(1), *data_);
  }
  if (!fits_classes(prediction, labels)) {
    refuse_output(prediction, labels,
                  c10::str("one more axis, second or last, with a number for each of ",
                           data_->classes, " classes"));
  }
  check_weight_count(prediction.size(-1));
  TORCH_CHECK(prediction.device() == labels.device(), "the model's output is on ",
              prediction.device(), " and its input on ", labels.device());
  const at::Tensor logits = prediction.to(at::kFloat).contiguous();
  const at::Tensor gradient = at::GradMode::is_enabled() ? at::empty_like(logits) : at::Tensor();
  const at::Tensor& sums = sums_->of(phase);
  const at::Tensor scratch =
      at::empty({int64_t{4} * kernels::CrossEntropy::kMostBlocks}, sums.options());
  double* const label_sums = sums_->label_sums(phase);
  const int64_t positions = labels.numel() / labels.size(0);
  kernels.run(kernels::CrossEntropy{
      .logits = logits.const_data_ptr<float>(),
      .labels = labels.const_data_ptr<int64_t>(),
      .rows = labels.numel(),
      .classes = static_cast<int>(logits.size(-1)),
      .gradient = gradient.defined() ? gradient.data_ptr<float>() : nullptr,
      .row_weight = label_sums != nullptr ? 1 : 1 / static_cast<double>(positions),
      .sums = sums.data_ptr<double>(),
      .scratch = scratch.data_ptr<double>(),
      .rule = label_rule_,
      .label_sums = label_sums,
      .own_share = own_share.defined() ? own_share.const_data_ptr<float>() : nullptr,
      .sample_rows = positions,
      .may_stack = plan_->compiles});
  sums_->expect_accuracy();
  return {logits, gradient};
}

at::Tensor Loss::loss_on_values(Phase phase, const at::Tensor& prediction,
                                const at::Tensor& target) {
  // Broadcasting a column against a row would give a loss that looks right and is not.
  if (!fits_values(prediction, data_->target.value()) || prediction.size(0) != target.size(0)) {
    refuse_output(prediction, target, "as many numbers as the target has, flat or in its shape");
  }
  const at::Tensor wanted = target.to(at::kFloat);
  const at::Tensor given = prediction.to(at::kFloat).reshape(target.sizes());
  switch (loss_) {
    case LossKind::mse:
      return at::mse_loss(given, wanted);
    case LossKind::mae:
      return at::l1_loss(given, wanted);
    case LossKind::bce:
      sums_->add_accuracy(phase, given.gt(0).eq(wanted.gt(0.5)));
      return at::binary_cross_entropy_with_logits(given, wanted);
    default:
      return loss_on_probabilities(phase, with_classes_last(given, *plan_),
                                   with_classes_last(wanted, *plan_));
  }
}

at::Tensor Loss::loss_on_probabilities(Phase phase, const at::Tensor& logits,
                                       const at::Tensor& wanted) {
  check_weight_count(logits.size(-1));
  sums_->add_accuracy(phase, logits.argmax(-1).eq(wanted.argmax(-1)));
  at::Tensor masses = wanted;
  if (const double smoothing = plan_->label_smoothing; smoothing > 0) {
    masses = masses.mul(1 - smoothing).add(smoothing / static_cast<double>(logits.size(-1)));
  }
  if (class_weights_.defined()) {
    masses = masses.mul(class_weights_);
  }
  return logits.log_softmax(-1).mul(masses).sum(-1).mean().neg();
}

at::Tensor Loss::loss_of_model(Phase phase, const sdk::Tensors& outputs,
                               const sdk::Tensors& batch) {
  if (model_->has_loss()) {
    return model_->loss(outputs, batch);
  }
  const at::Tensor* named = outputs.find("loss");
  at::Tensor loss = named != nullptr ? *named : at::Tensor();
  sdk::Tensors terms;
  for (const auto& [name, tensor] : outputs) {
    if (!tensor.defined() || tensor.dim() > 0 || name == "loss") {
      continue;
    }
    if (named == nullptr && tensor.is_floating_point()) {
      if (loss.defined()) {
        throw SettingError("loss", "the model returns several numbers, and none is named `loss`",
                           "return a dict that has the key `loss`, or only one number");
      }
      loss = tensor;
    } else if (is_metric_name(name)) {
      terms.add(name, tensor);
    }
  }
  if (!loss.defined() || !loss.is_floating_point()) {
    throw SettingError("loss", "`loss: model` needs a model that has a loss of its own",
                       "have it return one number, or an output named `loss`; or choose "
                       "cross_entropy, mse, mae or bce");
  }
  sums_->add_own(phase, terms, batch.first().size(0));
  return loss.dim() == 0 ? loss : loss.mean();
}

}  // namespace packrun::worker
