#include "runner/worker/inspector.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <set>

#include "formats/listing.h"
#include "runner/protocol/sharing_keys.h"
#include "runner/support/metrics.h"
#include "runner/support/text.h"
#include "runner/worker/device/arithmetic.h"
#include "runner/worker/loader.h"
#include "runner/worker/setting_error.h"
#include "runner/worker/training/fusion.h"
#include "runner/worker/training/weights.h"

namespace packrun::worker {
namespace {

sdk::Tensors first_samples(const Dataset& dataset, Split split, int64_t rows) {
  const Dataset::Chunk chunk = dataset.read(split, at::arange(rows, at::kLong));
  sdk::Tensors batch;
  auto tensor = chunk.begin();
  for (const FieldDescription& field : dataset.description().fields(split)) {
    batch.add(field.name,
              field.storage == kernels::Storage::bytes ? tensor->to(at::kFloat) : *tensor);
    ++tensor;
  }
  if (dataset.description().target_is_input) {
    batch.add(kTargetName, batch[kInputName].clone());
  }
  return batch;
}

/// Real batches can be too slow on the CPU. A batch of one is tried if it will occur, since batch
/// norm cannot train on it.
std::set<int64_t> rows_to_try(const PhasePlan& plan, const PluginModel& model) {
  const int64_t most = model.has_fixed_batch() ? plan.order.batch_size : 2;
  return {std::min(plan.order.batch_size, most), std::min(plan.last_batch_size(), most)};
}

/// Returns the names of the metrics that the job reports while it trains.
std::vector<std::string> try_forward(PluginModel& model, const JobPlan& plan,
                                     const Dataset& dataset) {
  Objective objective(plan, dataset.description(), model, at::kCPU);
  const at::Tensor sums = at::zeros({Objective::kSumCount}, at::kDouble);
  const kernels::CpuKernels kernels;

  for (const Phase phase : kPhases) {
    if (!plan.has(phase)) {
      continue;
    }
    std::optional<Grader> grader;
    if (Grader::is_needed(plan, phase, dataset.description())) {
      grader.emplace(plan, phase, dataset.description(), objective.loss(), at::kCPU);
    }
    const at::AutoGradMode gradients(phase == Phase::training);  // a loss may call autograd
    model.set_training(phase == Phase::training);
    const std::set<int64_t> sizes = rows_to_try(plan.at(phase), model);
    for (auto rows = sizes.rbegin(); rows != sizes.rend(); ++rows) {
      const sdk::Tensors batch = first_samples(dataset, plan.at(phase).split, *rows);
      sdk::Tensors outputs;
      try {
        outputs = model.forward(batch);
        objective.add_batch(model, outputs, batch, sums, kernels);
      } catch (const SettingError& error) {
        if (rows != sizes.rbegin()) {
          throw SettingError(
              "batch_size",
              c10::str("the model fails on the last batch of `", name_of(plan.at(phase).split),
                       "`, which holds ", *rows, ": ", error.what()),
              "choose a batch size that leaves a larger last batch");
        }
        throw SettingError(error.key(), c10::str("the model does not fit its data: ", error.what()),
                           error.suggestion().empty()
                               ? c10::str("`", batch.begin()->name, "` has the shape ",
                                          batch.first().sizes(), ", with the batch first")
                               : error.suggestion());
      }
      if (grader) {
        const int64_t position = 0;
        grader->add_batch(outputs, batch, &position, 0, kernels);
      }
    }
  }
  Metrics metrics;
  for (const Split split : {Split::train, Split::val}) {
    objective.report(sums.const_data_ptr<double>(), 1, split, metrics);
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

/// A head that is neither loaded nor trained stays random.
void check_skipped(const Settings& settings, const std::vector<formats::WantedTensor>& state,
                   std::vector<Finding>& findings) {
  const formats::NamePatterns skipped = texts_of(settings, "weights_skip");
  const bool trains = settings.get<std::string>("task") == "train";
  const formats::NamePatterns trainable = texts_of(settings, "trainable");
  for (const formats::WantedTensor& tensor : state) {
    const bool is_trained =
        trains && (trainable.empty() || formats::matches_any(trainable, tensor.name));
    if (!is_trained && formats::matches_any(skipped, tensor.name)) {
      findings.push_back({false, "weights_skip",
                          c10::str("`", tensor.name, "` is neither loaded nor trained"),
                          "train it, or take it out of `weights_skip`"});
      return;
    }
  }
}

/// Whether each label of the first samples is the next token of the input.
bool predicts_next_token(const Dataset& dataset, Split split) {
  constexpr int64_t kSamplesTried = 16;
  const DataDescription& data = dataset.description();
  const FieldDescription* input = data.find_input(kInputName);
  if (input == nullptr || input->storage != kernels::Storage::integers || data.classes == 0 ||
      !data.has_target[split] || input->shape.size() != 1 || input->shape != data.target->shape) {
    return false;
  }
  const sdk::Tensors batch =
      first_samples(dataset, split, std::min(kSamplesTried, data.samples[split]));
  return batch[kInputName].slice(1, 1).equal(batch[kTargetName].slice(1, 0, -1));
}

void check_causal(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                  std::vector<Finding>& findings) {
  const Value* causal = settings.find("model.causal");
  if (causal != nullptr && causal->is<bool>() && !causal->as<bool>() &&
      predicts_next_token(dataset, plan.at(plan.main_phase()).split)) {
    findings.push_back({false, "model",
                        "the target is the next token, and this model sees its answers",
                        "set `causal: true`"});
  }
}

void check_watched_metric(const Settings& settings, const std::vector<std::string>& metrics,
                          std::vector<Finding>& findings) {
  const std::string metric =
      parse_objective(settings.get_or<std::string>("early_stop.metric", "")).metric;
  if (!metric.empty() && !metrics.empty() && std::ranges::count(metrics, metric) == 0) {
    findings.push_back({true, "early_stop.metric",
                        c10::str("this job has no metric `", metric, "`"),
                        "it has " + formats::listing(metrics)});
  }
}

/// `ranked_by` is no key of a manifest: it names the metric of a `from.best` that ranks this job.
void check_ranked_metric(const Settings& settings, const JobPlan& plan, const DataDescription& data,
                         const std::vector<std::string>& metrics, std::vector<Finding>& findings) {
  const auto metric = settings.get_or<std::string>("ranked_by", "");
  if (metric.empty() || metrics.empty()) {
    return;
  }
  const std::string split = metric.substr(0, metric.find('_'));
  const bool is_scored = std::ranges::any_of(plan.phases, [&](const auto& phase) {
    return phase && name_of(phase->split) == split &&
           data.has_target[phase->split] == data.has_target[Split::train];
  });
  if (!is_scored) {
    findings.push_back({true, "from.best", c10::str("has no `", split, "` split to score"),
                        split == "val" ? "give its data set `val`, `val_fraction` or `folds`"
                                       : "rank by a metric of `val`"});
    return;
  }
  // `test` is scored as `val` is.
  const std::string alike = split == "train" ? "train_" : "val_";
  std::vector<std::string> measured;
  for (const std::string& name : metrics) {
    if (name.starts_with(alike)) {
      measured.push_back(split + "_" + name.substr(alike.size()));
    }
  }
  if (!measured.empty() && std::ranges::count(measured, metric) == 0) {
    const std::optional<std::string> nearest = nearest_word(metric, measured);
    findings.push_back({true, "from.best", c10::str("does not measure `", metric, "`"),
                        c10::str(nearest ? "did you mean `" + *nearest + "`? It" : "it", " has ",
                                 formats::listing(measured), ", and `metrics` adds others")});
  }
}

}  // namespace

Inspection Inspector::inspect(const Settings& settings) {
  Inspection inspection;
  std::vector<Finding>& findings = inspection.findings;
  std::string data_key;
  attempt("weights", findings, [&] { data_key = DataCache::key_of(settings); });
  if (!findings.empty()) {
    return inspection;
  }
  if (const auto broken = broken_datasets_.find(data_key); broken != broken_datasets_.end()) {
    return {broken->second};
  }
  std::shared_ptr<const Dataset> dataset;
  attempt("dataset", findings, [&] { dataset = data_->open(settings); });
  if (!dataset) {
    return {broken_datasets_[data_key] = findings};
  }
  findings = dataset->warnings();
  inspection.dataset_bytes = dataset->description().bytes();
  inspection.statistics = dataset->statistics();

  std::optional<JobPlan> plan;
  attempt("dataset", findings, [&] { plan.emplace(settings, dataset->description()); });
  if (!plan) {
    return inspection;
  }
  inspection.training_steps = plan->batches(Phase::training);
  inspection.scoring_batches = plan->scoring_batches();
  inspection.batch_size = plan->at(plan->main_phase()).order.batch_size;
  inspection.steps_per_epoch = plan->at(plan->main_phase()).order.batches_per_pass();
  // A trial covers only the phases that its job has.
  inspection.data_shape =
      c10::str(shape_key(dataset->description()), ";", plan->batch_sizes().back(), ";",
               plan->has(Phase::validation) || plan->has(Phase::scoring));

  const ModelReport& model = report_on_model(settings, *plan, *dataset);
  inspection.loss = model.loss;
  inspection.has_target = dataset->description().target && !dataset->description().target_is_input;
  findings.insert(findings.end(), model.findings.begin(), model.findings.end());
  check_causal(settings, *plan, *dataset, findings);
  check_watched_metric(settings, model.metrics, findings);
  check_ranked_metric(settings, *plan, dataset->description(), model.metrics, findings);
  const bool has_parent = settings.has("parent");
  const formats::NamePatterns skipped = texts_of(settings, "weights_skip");
  if (model.state) {
    check_skipped(settings, *model.state, findings);
    // A real parameter may set a width.
    int64_t elements = 0;
    for (const formats::WantedTensor& tensor : *model.state) {
      elements += c10::multiply_integers(tensor.shape);
      if (has_parent || plan->saved_weights != SavedWeights::none) {
        inspection.tensor_shapes[tensor.name] = tensor.shape;
      }
    }
    inspection.data_shape += c10::str(";", elements);
  }
  const Value* weights = settings.find("weights");
  const bool loads_weights = weights != nullptr || has_parent;
  if (!loads_weights && !skipped.empty()) {
    findings.push_back({true, "weights_skip", "`weights_skip` is set, and no weights are loaded",
                        "give the job `weights` or `from`"});
  }
  inspection.weights_follow_seed = (!loads_weights || !skipped.empty()) && !model.has_fixed_weights;
  if (inspection.weights_follow_seed && !loads_weights && model.state && !model.state->empty() &&
      !plan->has(Phase::training)) {
    findings.push_back(
        {false, "task", "this job scores a model that has not been trained", "give it `weights`"});
  }
  if (weights != nullptr && model.state) {
    attempt("weights", findings, [&] { check_weights(settings, *model.state); });
  }
  if (weights == nullptr && settings.has("weights_key")) {
    findings.push_back({true, "weights_key", "`weights_key` is set, and no `weights` are",
                        "give the job `weights`"});
  }
  return inspection;
}

void Inspector::attempt(const std::string& key, std::vector<Finding>& findings,
                        const std::function<void()>& part) {
  channel_->send(Inspecting{key});
  channel_->flush();
  try {
    part();
  } catch (const SettingError& error) {
    findings.push_back({true, error.key(), error.what(), error.suggestion()});
  } catch (const std::exception& error) {
    findings.push_back({true, key, message_of(error)});
  }
}

const Inspector::ModelReport& Inspector::report_on_model(const Settings& settings,
                                                         const JobPlan& plan,
                                                         const Dataset& dataset) {
  const DataDescription& data = dataset.description();
  std::string key = c10::str(computation_key(settings), model_key(settings), shape_key(data),
                             data.plugin_numbered_classes, plan.saves_predictions);
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    key += phase ? c10::str(";", data.has_target[phase->split], ",", phase->order.batch_size, ",",
                            phase->last_batch_size())
                 : ";";
  }
  const auto [entry, is_new] = models_.try_emplace(key);
  ModelReport& report = entry->second;
  if (is_new) {
    attempt("model", report.findings, [&] {
      PluginModel model(settings, plan, data);
      report = {model.warnings(), wanted_tensors(model.saved_state()), model.has_fixed_weights()};
      if (plan.has(Phase::training)) {
        check_trainable(model.trained_parameters());
      }
      check_frozen(model.frozen_buffers(),
                   [&] { report.metrics = try_forward(model, plan, dataset); });
      report.loss = Objective(plan, data, model, at::kCPU).loss_name();
      if (defaults_to_returned_loss(settings, model)) {
        report.findings.push_back(Finding::correction("loss", "the model's own loss was ignored"));
      }
      if (plan.may_fuse && plan.has(Phase::training) && !model.dense_layers().empty()) {
        const int64_t rows = *rows_to_try(plan.at(Phase::training), model).rbegin();
        check_dense_layers(model, data, first_samples(dataset, Split::train, rows));
      }
    });
  }
  return report;
}

}  // namespace packrun::worker
