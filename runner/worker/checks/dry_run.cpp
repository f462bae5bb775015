#include "runner/worker/checks/dry_run.h"

#include <ATen/core/grad_mode.h>

#include <map>
#include <set>

#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/worker/checks/class_axis.h"
#include "runner/worker/checks/lightning_check.h"
#include "runner/worker/checks/model_checks.h"
#include "runner/worker/checks/operator_census.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/device/torch_flags.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/state/weights.h"
#include "runner/worker/steps/dense_chain.h"
#include "runner/worker/steps/metric_sums.h"
#include "runner/worker/steps/optimizer.h"
#include "runner/worker/steps/python_course.h"
#include "runner/worker/steps/split_metrics.h"

namespace packrun::worker {
namespace {

constexpr int64_t kLeastChannelsForLayout = 32;  // in float32; fewer hardly use tensor cores

/// Returns the names of the metrics that the job reports while it trains.
std::vector<std::string> try_forward(PluginModel& model, const JobPlan& plan,
                                     const Dataset& dataset, StepContents& contents) {
  const DataDescription& data = dataset.description();
  MetricSums sums(choose_loss(plan, data, model), plan, data, at::kCPU);
  Loss loss(plan, data, model, sums);
  const kernels::CpuKernels kernels;
  std::optional<PythonCourse> python;
  if (model.python() != nullptr) {
    python.emplace(plan, model).begin(/*replays=*/false);
  }

  for (const Phase phase : kPhases) {
    if (!plan.has(phase)) {
      continue;
    }
    std::optional<SplitMetrics> split_metrics;
    if (SplitMetrics::is_needed(plan, phase, data)) {
      split_metrics.emplace(plan, phase, data, sums.loss(), at::kCPU);
    }
    const at::AutoGradMode gradients(phase == Phase::training);  // a loss may call autograd
    model.set_training(phase == Phase::training);
    const std::set<int64_t> sizes = rows_to_try(plan.at(phase), model);
    for (auto rows = sizes.rbegin(); rows != sizes.rend(); ++rows) {
      const sdk::Tensors batch = read_batch(dataset, plan.at(phase).split, *rows);
      sdk::Tensors outputs;
      BackwardSeed seed;
      try {
        std::optional<OperatorCensus> census;
        if (phase == plan.main_phase() && rows == sizes.rbegin()) {
          census.emplace(contents, *rows);
        }
        outputs = model.forward(batch);
        seed = loss.add_batch(phase, outputs, batch, kernels);
      } catch (const SettingError& error) {
        if (lacks_deterministic_kernel(error)) {
          throw SettingError("deterministic", message_of(error));
        }
        if (rows != sizes.rbegin()) {
          throw SettingError(
              "batch_size",
              c10::str("the model fails on the last batch of `", name_of(plan.at(phase).split),
                       "`, which holds ", *rows, ": ", error.what()),
              phase == Phase::training
                  ? "set `drop_last: true`, or choose a batch size that leaves a larger last batch"
                  : "choose a batch size that leaves a larger last batch");
        }
        throw SettingError(error.key(), c10::str("the model does not fit its data: ", error.what()),
                           error.suggestion().empty()
                               ? c10::str("`", batch.begin()->name, "` has the shape ",
                                          batch.first().sizes(), ", with the batch first")
                               : error.suggestion());
      }
      if (phase == Phase::training && model.has_python_optimizer()) {
        python.value().update(seed);
      }
      if (split_metrics) {
        const int64_t position = 0;
        split_metrics->add_batch(outputs, batch, &position, 0, kernels);
      }
    }
  }
  Metrics metrics;
  for (const Split split : {Split::train, Split::val}) {
    sums.report(sums.all().const_data_ptr<double>(), 1, split, metrics);
  }
  std::vector<std::string> names;
  for (const auto& metric : metrics) {
    names.push_back(metric.first);
  }
  for (const std::string& metric : plan.metrics) {
    names.push_back("val_" + metric);
  }
  return names;
}

/// Norm layers are held still. Anything else that changes a buffer would break the promise.
void check_frozen(const sdk::Tensors& buffers, const std::function<void()>& train) {
  std::vector<at::Tensor> before;
  for (const sdk::NamedTensor& buffer : buffers) {
    before.push_back(checksum(buffer.tensor));
  }
  train();
  auto old = before.begin();
  for (const auto& [name, tensor] : buffers) {
    if (!checksum(tensor).equal(*old++)) {
      throw SettingError("trainable",
                         c10::str("the model changes its buffer `", name, "` as it trains"),
                         "add that to `trainable`");
    }
  }
}

/// `twin`, which may be null, is the same model built from another seed.
LearntTensor::Start start_of(const at::Tensor& tensor, const PluginModel& model,
                             const at::Tensor* twin) {
  const at::Tensor flat = tensor.detach().flatten();
  if (flat.numel() < 2 || flat.eq(flat[0]).all().item<bool>()) {
    return twin != nullptr && !tensor.equal(*twin) ? LearntTensor::Start::seeded
                                                   : LearntTensor::Start::constant;
  }
  return model.has_fixed_weights() || (twin != nullptr && tensor.equal(*twin))
             ? LearntTensor::Start::fixed
             : LearntTensor::Start::seeded;
}

std::vector<LearntTensor> learnt_tensors(const PluginModel& model, const sdk::Tensors& twins) {
  std::vector<LearntTensor> tensors;
  std::map<const void*, size_t> places;
  for (const auto& [name, tensor] : model.parameters()) {
    const auto [place, is_new] = places.try_emplace(tensor.unsafeGetTensorImpl(), tensors.size());
    if (is_new) {
      tensors.push_back({{}, start_of(tensor, model, twins.find(name)), tensor.requires_grad()});
    }
    tensors[place->second].names.push_back(name);
  }
  for (const auto& [name, tensor] : model.saved_state()) {
    if (name.ends_with("running_mean") || name.ends_with("running_var")) {
      tensors.push_back(
          {{name}, LearntTensor::Start::constant, model.frozen_buffers().find(name) == nullptr});
    }
  }
  return tensors;
}

/// Builds a user's model twice, from two seeds. Returns what that shows of its first weights.
std::vector<LearntTensor> check_with_twin(const Settings& settings, JobPlan plan,
                                          const Dataset& dataset) {
  if (plan.saved_weights != SavedWeights::none && evaluating_phase(plan) == Phase::training) {
    // Its weights will be evaluated some day.
    plan.phases[static_cast<size_t>(Phase::scoring)] = plan[Phase::training];
  }
  PluginModel model(settings, plan, dataset.description());
  ++plan.seed;
  PluginModel twin(settings, plan, dataset.description());
  std::vector<LearntTensor> tensors = learnt_tensors(model, twin.parameters());
  check_registration(settings, plan, dataset, model, twin);
  return tensors;
}

/// Empty if nothing speaks against it before it is tried.
std::string obstacle_to_compiling(const PluginModel& model, const DataDescription& data,
                                  const StepContents& contents) {
  if (data.has_whole_batches) {
    return "its batches differ in shape, or hold more than tensors";
  }
  if (!model.frozen_buffers().empty()) {
    return "`trainable` holds some of its buffers still";
  }
  return contents.differentiates_twice ? "its step differentiates twice" : "";
}

/// The constants are from an H100.
double repaid_per_step(const StepContents& contents, int64_t batch_size) {
  constexpr double kCompilingSeconds = 10;
  constexpr double kCompilingSecondsPerOperator = 0.12;
  constexpr double kSavedPerActivation = 5e-12;
  constexpr double kSavedPerOperator = 0.5e-6;  // on its launches, however little it writes
  // cuDNN keeps most of a convolutional step, so compiling saves a quarter as much there.
  const int64_t counted = contents.activations_per_sample - contents.images_per_sample * 3 / 4;
  const auto activations = static_cast<double>(counted * batch_size);
  const auto operators = static_cast<double>(contents.operators);
  return std::max(activations * kSavedPerActivation, operators * kSavedPerOperator) /
         (kCompilingSeconds + operators * kCompilingSecondsPerOperator);
}

/// Notes the faster ways in which the model may run.
void choose_ways(const Settings& settings, const JobPlan& plan, const DataDescription& data,
                 const PluginModel& model, const StepContents& contents, ModelReport& report) {
  // Tensor cores convolve only channels-last. A LightningModule's step has no outputs by which the
  // layouts could be compared, and in float32 a plugin may have kernels of its own. There dropout
  // also keeps PyTorch's masks.
  const bool is_pytorch = is_python(settings, "model") || is_export(settings);
  const bool gains = plan.arithmetic.precision == Precision::bf16
                         ? contents.convolved_channels > 0
                         : is_pytorch && contents.convolved_channels >= kLeastChannelsForLayout &&
                               !contents.draws_for_pixels;
  report.suits_channels_last =
      gains && !model.fuses() && !model.is_lightning() && !data.has_whole_batches &&
      std::ranges::any_of(data.inputs,
                          [](const FieldDescription& field) { return field.shape.size() == 3; });
  if (!is_pytorch || settings.get<std::string>("compile") == "never") {
    return;
  }
  const std::string obstacle = obstacle_to_compiling(model, data, contents);
  report.is_compilable = obstacle.empty();
  if (!obstacle.empty() && !compiles_if_it_pays(settings)) {
    report.issues.push_back({false, "compile", "the model is not compiled, since " + obstacle});
  }
  // Compiling would forgo packrun's own kernels, or the features of a frozen trunk.
  const bool has_trunk = plan.has(Phase::training) &&
                         !std::ranges::all_of(report.learnt, &LearntTensor::is_trained) &&
                         4 * contents.trained_per_sample <= 3 * contents.activations_per_sample;
  const bool has_better_way =
      plan.may_fuse && (has_trunk || model.fuses() || !model.dense_layers().empty());
  report.repaid_per_step =
      has_better_way ? 0 : repaid_per_step(contents, plan.at(plan.main_phase()).order.batch_size);
}

/// Python has its own rules of what a model registers, and the job does as a script would.
void try_python_model(const Settings& settings, JobPlan plan, const Dataset& dataset,
                      PluginModel& model, ModelReport& report) {
  if (settings.has("weights") && !settings.has("weights_skip")) {
    report.learnt = learnt_tensors(model, {});
  } else {
    JobPlan other = plan;
    ++other.seed;
    report.learnt =
        learnt_tensors(model, PluginModel(settings, other, dataset.description()).parameters());
  }
  if (model.is_lightning()) {
    model.drop_idle_phases(plan);
    StepContents contents;
    report.metrics = try_lightning(settings, plan, dataset, model, contents);
    choose_ways(settings, plan, dataset.description(), model, contents, report);
    report.loss = name_of(LossKind::model);
  }
}

}  // namespace

void dry_run(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
             bool must_be_causal, ModelReport& report) {
  const DataDescription& data = dataset.description();
  const bool trains = plan.has(Phase::training);
  apply({.deterministic = plan.arithmetic.deterministic});
  // The built-in models have tests, and building one again would only delay the run.
  const bool is_pythons = is_python(settings, "model");
  const bool is_users = !is_pythons && !is_built_in(settings.get<Path>("model.plugin").resolved);
  PluginModel model(settings, plan, data);
  report = {model.warnings(), wanted_tensors(model.saved_state()), model.has_fixed_weights(),
            model.is_capturable()};
  if (is_users) {
    check_declared_loss(plan, dataset, model);
  } else if (is_pythons) {
    try_python_model(settings, plan, dataset, model, report);
    if (model.is_lightning()) {
      return;
    }
  } else {
    report.learnt = learnt_tensors(model, {});
  }
  if (trains) {
    if (is_users && model.parameters().empty()) {
      check_with_twin(settings, plan, dataset);  // which may know why it has none
    }
    if (!model.has_python_optimizer() || model.trained_parameters().empty()) {
      check_trainable(model.trained_parameters());
    }
    check_groups(plan, model.parameters());
  }
  StepContents contents;
  check_frozen(model.frozen_buffers(),
               [&] { report.metrics = try_forward(model, plan, dataset, contents); });
  choose_ways(settings, plan, data, model, contents, report);
  report.loss = name_of(choose_loss(plan, data, model));
  report.has_classes_first = has_classes_first(plan, dataset, model);
  if (report.has_classes_first) {
    report.issues.push_back(
        SettingIssue::correction("model", "the classes were taken to be on the last axis"));
  }
  // The first release gave such a job a built-in loss.
  if (model.has_loss() && !settings.has("loss") && is_pytorch_model(settings)) {
    report.issues.push_back(SettingIssue::correction("loss", "the model's own loss was ignored"));
  }
  if (is_users) {
    report.learnt = check_with_twin(settings, plan, dataset);
  }
  if (plan.may_fuse && trains && !model.dense_layers().empty()) {
    check_dense_layers(model, data, tried_batch(dataset, plan.at(Phase::training), model));
  }
  if (!data.trained_shape.empty()) {
    check_pools(settings, plan, dataset, model);
  }
  if (must_be_causal) {
    JobPlan as_it_runs = plan;
    as_it_runs.has_classes_first = report.has_classes_first;
    check_causal(settings, as_it_runs, dataset, model);
  }
}

}  // namespace packrun::worker
