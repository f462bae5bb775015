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
#include <filesystem>
#include <map>

#include "formats/weights/name_patterns.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr int64_t kLossSum = 0;
constexpr int64_t kAccuracySum = 1;
constexpr int64_t kFirstOwnSum = 2;

void add_mean(const at::Tensor& sums, int64_t slot, const at::Tensor& mean, int64_t rows) {
  sums[slot].add_(mean.detach().reshape({}), rows);
}

[[noreturn]] void refuse_output(const at::Tensor& prediction, const at::Tensor& target,
                                const std::string& wanted) {
  throw SettingError(
      "model",
      c10::str("for a batch whose target has the shape ", target.sizes(), " the model gives ",
               prediction.sizes(), ", and the loss needs ", wanted),
      prediction.dim() == 0
          ? "if that number is the model's own loss, state `loss: model`"
          : "check that the model was made for this data, and the data set's `target`");
}

void check_class_count(int64_t outputs, const DataDescription& data) {
  const std::string message = c10::str("it has ", outputs, outputs == 1 ? " output" : " outputs",
                                       ", and the data has ", data.classes, " classes");
  if (outputs < data.classes) {
    throw SettingError("model", message,
                       outputs == 1
                           ? "one logit for two classes goes with `loss: bce`, and a quantity with "
                             "`target: values`"
                           : "labels must run from 0 to one less than the number of outputs");
  }
  if (data.plugin_numbered_classes) {
    throw SettingError("dataset", message,
                       "list the model's text labels, in its order, in the data set's `labels`; "
                       "for numbers, state `classes`");
  }
}

bool is_metric_name(const std::string& name) {
  return !name.empty() && name != "loss" && std::ranges::all_of(name, [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '_';
  });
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

/// Whether a built-in loss is of a target that `normalize_y` scaled.
bool is_scaled(LossKind loss, const DataDescription& data) {
  return !data.target_deviation.empty() && (loss == LossKind::mse || loss == LossKind::mae);
}

}  // namespace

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

bool defaults_to_returned_loss(const Settings& settings, const PluginModel& model) {
  const auto plugin = std::filesystem::path(settings.get<Path>("model.plugin").resolved).stem();
  return model.has_loss() && !settings.has("loss") &&
         (plugin == "exported" || plugin == "torchscript");
}

Loss::Loss(const JobPlan& plan, const DataDescription& data, const PluginModel& model,
           at::Device device)
    : loss_(choose_loss(plan, data, model)),
      is_assumed_(plan.loss.empty() && loss_ != LossKind::model),
      data_(&data),
      one_(at::ones({}, at::TensorOptions(device))) {
  if (!is_scaled(loss_, data)) {
    return;
  }
  const std::vector<double>& units = data.target_deviation;
  if (units.size() == 1) {
    loss_unit_ = loss_ == LossKind::mse ? units[0] * units[0] : units[0];
  } else {
    target_units_ = at::tensor(units, at::kDouble).to(device);
  }
}

LossKind Loss::choose_loss(const JobPlan& plan, const DataDescription& data,
                           const PluginModel& model) {
  if (plan.loss == "model" || (plan.loss.empty() && model.has_loss())) {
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
  const LossKind loss = std::map<std::string, LossKind>{
      {"cross_entropy", LossKind::cross_entropy},
      {"mse", LossKind::mse},
      {"mae", LossKind::mae},
      {"bce",
       LossKind::bce}}.at(plan.loss);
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

std::optional<fused_mlp::Loss> Loss::fused_loss(const JobPlan& plan, const DataDescription& data,
                                                const PluginModel& model, int64_t outputs) {
  const LossKind loss = choose_loss(plan, data, model);
  if (loss == LossKind::none || loss == LossKind::model) {
    return std::nullopt;
  }
  const int64_t answers = data.target.value().elements();
  if (loss == LossKind::cross_entropy) {
    const bool has_one_label = data.classes > 0 && answers == 1 && outputs >= data.classes;
    return has_one_label ? std::optional(fused_mlp::Loss::cross_entropy) : std::nullopt;
  }
  if (answers != outputs || (answers > 1 && is_scaled(loss, data))) {
    return std::nullopt;
  }
  return loss == LossKind::mse   ? fused_mlp::Loss::mse
         : loss == LossKind::mae ? fused_mlp::Loss::mae
                                 : fused_mlp::Loss::bce;
}

void Loss::expect_sums_of(fused_mlp::Loss loss) {
  has_accuracy_ = loss == fused_mlp::Loss::cross_entropy || loss == fused_mlp::Loss::bce;
}

BackwardSeed Loss::add_batch(PluginModel& model, const sdk::Tensors& outputs,
                             const sdk::Tensors& batch, const at::Tensor& sums,
                             const kernels::Kernels& kernels) {
  const at::Tensor* target = batch.find(kTargetName);
  const bool lacks_labels = target == nullptr && data_->target;
  if (loss_ == LossKind::none || lacks_labels) {
    return {};
  }
  if (is_assumed_) {
    refuse_unused_loss(outputs);
  }
  const at::Tensor& prediction = prediction_among(outputs, *data_);
  const int64_t rows = batch.first().size(0);
  BackwardSeed seed;
  if (loss_ == LossKind::cross_entropy && data_->classes > 0) {
    seed = add_labelled(prediction, *target, sums, kernels);
  } else {
    const at::Tensor loss = loss_ == LossKind::model ? loss_of_model(model, outputs, batch, sums)
                                                     : loss_on_values(prediction, *target, sums);
    if (target_units_.defined()) {
      const at::Tensor errors = prediction.detach()
                                    .reshape({rows, -1})
                                    .sub(target->reshape({rows, -1}))
                                    .mul(target_units_);
      add_mean(sums, kLossSum, (loss_ == LossKind::mse ? errors.square() : errors.abs()).mean(),
               rows);
    } else {
      add_mean(sums, kLossSum, loss, rows);
    }
    seed = {loss.reshape({}).to(at::kFloat), one_};
  }
  const at::NoGradGuard no_gradients;
  if (loss_ == LossKind::model && target != nullptr && fits_classes(prediction, *target)) {
    add_accuracy(prediction.argmax(-1).eq(*target), sums);
  }
  add_own_metrics(model.metrics(outputs, batch), rows, sums);
  return seed;
}

void Loss::report(const double* sums, int64_t samples, Split split, Metrics& metrics) const {
  if (loss_ == LossKind::none || (data_->target && !data_->has_target[split])) {
    return;
  }
  const auto put = [&](const std::string& name, int64_t slot) {
    metrics[std::string(name_of(split)) + "_" + name] =
        (slot == kLossSum ? loss_unit_ : 1) * sums[slot] / static_cast<double>(samples);
  };
  put("loss", kLossSum);
  if (has_accuracy_) {
    put("accuracy", kAccuracySum);
  }
  for (int64_t own = 0; own < std::ssize(own_metrics_); ++own) {
    put(own_metrics_[own], kFirstOwnSum + own);
  }
}

const char* Loss::loss_name() const {
  constexpr std::array kNames{"none", "cross_entropy", "mse", "mae", "bce", "model"};
  return kNames.at(static_cast<size_t>(loss_));
}

std::optional<int64_t> Loss::slot_of(std::string_view metric) const {
  if (const auto own = std::ranges::find(own_metrics_, metric); own != own_metrics_.end()) {
    return kFirstOwnSum + (own - own_metrics_.begin());
  }
  if (metric == "accuracy" && has_accuracy_) {
    return kAccuracySum;
  }
  return metric == "loss" ? std::optional(kLossSum) : std::nullopt;
}

sdk::Tensors Loss::in_target_units(const sdk::Tensors& outputs) const {
  const int64_t numbers = std::ssize(data_->target_mean);
  sdk::Tensors converted;
  for (const auto& [name, tensor] : outputs) {
    const bool is_scaled_prediction = numbers > 0 &&
                                      tensor.is_same(prediction_among(outputs, *data_)) &&
                                      tensor.numel() == tensor.size(0) * numbers;
    converted.add(name, is_scaled_prediction
                            ? tensor.reshape({-1, numbers})
                                  .mul(at::tensor(data_->target_deviation, at::kDouble))
                                  .add(at::tensor(data_->target_mean, at::kDouble))
                                  .view(tensor.sizes())
                            : tensor);
  }
  return converted;
}

void Loss::add_to(CheckpointHeader& bookmark) const {
  bookmark.has_accuracy = has_accuracy_;
  bookmark.own_metrics = own_metrics_;
}

void Loss::resume(const CheckpointHeader& bookmark) {
  has_accuracy_ = bookmark.has_accuracy;
  own_metrics_ = bookmark.own_metrics;
}

bool Loss::fits_classes(const at::Tensor& prediction, const at::Tensor& labels) const {
  // A pretrained model may know more classes than the data shows.
  return data_->classes > 0 && prediction.dim() == labels.dim() + 1 &&
         prediction.sizes().slice(0, labels.dim()) == labels.sizes() &&
         prediction.size(-1) >= data_->classes;
}

BackwardSeed Loss::add_labelled(const at::Tensor& prediction, const at::Tensor& labels,
                                const at::Tensor& sums, const kernels::Kernels& kernels) {
  if (prediction.dim() == 2 && labels.dim() == 1 && prediction.size(1) != data_->classes) {
    check_class_count(prediction.size(1), *data_);
  }
  if (!fits_classes(prediction, labels)) {
    refuse_output(prediction, labels,
                  c10::str("a last axis with a number for each of ", data_->classes, " classes"));
  }
  TORCH_CHECK(prediction.device() == labels.device(), "the model's output is on ",
              prediction.device(), " and its input on ", labels.device());
  const at::Tensor logits = prediction.to(at::kFloat).contiguous();
  const at::Tensor gradient = at::GradMode::is_enabled() ? at::empty_like(logits) : at::Tensor();
  const at::Tensor scratch =
      at::empty({int64_t{2} * kernels::CrossEntropy::kMostBlocks}, sums.options());
  kernels.run(kernels::CrossEntropy{
      .logits = logits.const_data_ptr<float>(),
      .labels = labels.const_data_ptr<int64_t>(),
      .rows = labels.numel(),
      .classes = static_cast<int>(logits.size(-1)),
      .gradient = gradient.defined() ? gradient.data_ptr<float>() : nullptr,
      .row_weight = static_cast<double>(labels.size(0)) / static_cast<double>(labels.numel()),
      .sums = sums.data_ptr<double>(),
      .scratch = scratch.data_ptr<double>()});
  has_accuracy_ = true;
  return {logits, gradient};
}

at::Tensor Loss::loss_on_values(const at::Tensor& prediction, const at::Tensor& target,
                                const at::Tensor& sums) {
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
      add_accuracy(given.gt(0).eq(wanted.gt(0.5)), sums);
      return at::binary_cross_entropy_with_logits(given, wanted);
    default:  // cross entropy with a probability for each class
      add_accuracy(given.argmax(-1).eq(wanted.argmax(-1)), sums);
      return given.log_softmax(-1).mul(wanted).sum(-1).mean().neg();
  }
}

at::Tensor Loss::loss_of_model(PluginModel& model, const sdk::Tensors& outputs,
                               const sdk::Tensors& batch, const at::Tensor& sums) {
  if (model.has_loss()) {
    return model.loss(outputs, batch);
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
  add_own_metrics(terms, batch.first().size(0), sums);
  return loss.dim() == 0 ? loss : loss.mean();
}

void Loss::add_accuracy(const at::Tensor& right, const at::Tensor& sums) {
  sums[kAccuracySum].add_(right.sum(at::kDouble),
                          static_cast<double>(right.size(0)) / static_cast<double>(right.numel()));
  has_accuracy_ = true;
}

void Loss::add_own_metrics(const sdk::Tensors& metrics, int64_t rows, const at::Tensor& sums) {
  for (const auto& [name, mean] : metrics) {
    auto known = std::find(own_metrics_.begin(), own_metrics_.end(), name);
    if (known == own_metrics_.end()) {
      known = own_metrics_.insert(known, name);
    }
    const int64_t slot = kFirstOwnSum + (known - own_metrics_.begin());
    if (!is_metric_name(name) || !mean.defined() || mean.numel() != 1 || slot >= kSumCount) {
      throw SettingError("model", c10::str("the model's metric '", name, "' cannot be used"),
                         c10::str("a model may have ", kSumCount - kFirstOwnSum,
                                  " metrics, each one number, named with letters, digits and _, "
                                  "and not `loss`"));
    }
    add_mean(sums, slot, mean, rows);
  }
}

}  // namespace packrun::worker
