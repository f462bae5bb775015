#include "runner/worker/inspector.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <set>

#include "formats/listing.h"
#include "runner/job/metric_goal.h"
#include "runner/job/sharing_keys.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/text/spelling.h"
#include "runner/worker/checks/lookahead.h"
#include "runner/worker/checks/registration.h"
#include "runner/worker/checks/tried_batches.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/loader.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/plugin_library.h"
#include "runner/worker/state/weights.h"
#include "runner/worker/steps/fused_mlp_steps.h"

namespace packrun::worker {
namespace {

/// Returns the names of the metrics that the job reports while it trains.
std::vector<std::string> try_forward(PluginModel& model, const JobPlan& plan,
                                     const Dataset& dataset) {
  const DataDescription& data = dataset.description();
  MetricSums sums(choose_loss(plan, data, model), data, at::kCPU);
  Loss loss(plan, data, model, sums);
  const kernels::CpuKernels kernels;

  for (const Phase phase : kPhases) {
    if (!plan.has(phase)) {
      continue;
    }
    std::optional<SplitMetrics> grader;
    if (SplitMetrics::is_needed(plan, phase, dataset.description())) {
      grader.emplace(plan, phase, dataset.description(), sums.loss(), at::kCPU);
    }
    const at::AutoGradMode gradients(phase == Phase::training);  // a loss may call autograd
    model.set_training(phase == Phase::training);
    const std::set<int64_t> sizes = rows_to_try(plan.at(phase), model);
    for (auto rows = sizes.rbegin(); rows != sizes.rend(); ++rows) {
      const sdk::Tensors batch = read_batch(dataset, plan.at(phase).split, *rows);
      sdk::Tensors outputs;
      try {
        outputs = model.forward(batch);
        loss.add_batch(phase, outputs, batch, kernels);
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
  if (flat.numel() < 2 || flat.min().equal(flat.max())) {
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

void check_watched_metric(const Settings& settings, const std::vector<std::string>& metrics,
                          std::vector<SettingIssue>& findings) {
  const std::string metric =
      parse_metric_goal(settings.get_or<std::string>("early_stop.metric", "")).metric;
  if (!metric.empty() && !metrics.empty() && std::ranges::count(metrics, metric) == 0) {
    findings.push_back({true, "early_stop.metric",
                        c10::str("this job has no metric `", metric, "`"),
                        "it has " + formats::listing(metrics)});
  }
}

/// `metric` is that of a `from.best` that ranks this job.
void check_ranked_metric(const std::string& metric, const JobPlan& plan,
                         const DataDescription& data, const std::vector<std::string>& metrics,
                         std::vector<SettingIssue>& findings) {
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

Inspection Inspector::inspect(const Inspect& question) {
  const Settings& settings = question.settings;
  Inspection inspection;
  std::vector<SettingIssue>& findings = inspection.findings;
  std::string data_key;
  attempt("weights", findings,
          [&] { data_key = DataCache::key_of(settings, question.parent_statistics); });
  if (!findings.empty()) {
    return inspection;
  }
  if (const auto broken = broken_datasets_.find(data_key); broken != broken_datasets_.end()) {
    return {broken->second};
  }
  std::shared_ptr<const Dataset> dataset;
  attempt("dataset", findings,
          [&] { dataset = data_->open(settings, question.parent_statistics); });
  if (!dataset) {
    return {broken_datasets_[data_key] = findings};
  }
  findings = dataset->warnings();
  inspection.dataset_bytes = dataset->description().bytes();
  inspection.statistics = dataset->statistics();

  std::optional<JobPlan> plan;
  bool must_be_causal = false;
  attempt("dataset", findings, [&] {
    plan.emplace(settings, dataset->description());
    must_be_causal = predicts_next_position(*dataset, plan->at(plan->main_phase()).split);
  });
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

  const ModelReport& model = report_on_model(settings, *plan, *dataset, must_be_causal);
  inspection.loss = model.loss;
  inspection.has_target = dataset->description().target && !dataset->description().target_is_input;
  findings.insert(findings.end(), model.findings.begin(), model.findings.end());
  check_watched_metric(settings, model.metrics, findings);
  check_ranked_metric(question.ranked_by, *plan, dataset->description(), model.metrics, findings);
  const bool has_parent = settings.has("parent");
  const formats::NamePatterns skipped = settings.texts("weights_skip");
  if (model.state) {
    check_untrained(settings, model.learnt, model.has_fixed_weights, findings);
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
  inspection.weights_follow_seed = weights_follow_seed(settings, model.learnt);
  if (weights != nullptr && model.state) {
    attempt("weights", findings, [&] { check_weights(settings, *model.state); });
  }
  if (weights == nullptr && settings.has("weights_key")) {
    findings.push_back({true, "weights_key", "`weights_key` is set, and no `weights` are",
                        "give the job `weights`"});
  }
  return inspection;
}

void Inspector::attempt(const std::string& key, std::vector<SettingIssue>& findings,
                        const std::function<void()>& part) {
  channel_->send(Inspecting{key});
  channel_->flush();
  const ActivityScope visit(own_activity().driver, 0);  // each part has `hang_timeout` to itself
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
                                                         const Dataset& dataset,
                                                         bool must_be_causal) {
  const DataDescription& data = dataset.description();
  std::string key = c10::str(
      computation_key(settings), model_key(settings), shape_key(data), data.plugin_numbered_classes,
      plan.saves_predictions, must_be_causal, plan.saved_weights != SavedWeights::none,
      settings.get_or("stochastic_eval", false), settings.get_or("bidirectional", false));
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    key += phase ? c10::str(";", data.has_target[phase->split], ",", phase->order.batch_size, ",",
                            phase->last_batch_size())
                 : ";";
  }
  const auto [entry, is_new] = models_.try_emplace(key);
  ModelReport& report = entry->second;
  if (is_new) {
    attempt("model", report.findings,
            [&] { try_model(settings, plan, dataset, must_be_causal, report); });
  }
  return report;
}

void Inspector::try_model(const Settings& settings, const JobPlan& plan, const Dataset& dataset,
                          bool must_be_causal, ModelReport& report) {
  const DataDescription& data = dataset.description();
  const bool trains = plan.has(Phase::training);
  // The built-in models have tests, and building one again would only delay the run.
  const bool is_users = !is_built_in(settings.get<Path>("model.plugin").resolved);
  PluginModel model(settings, plan, data);
  report = {model.warnings(), wanted_tensors(model.saved_state()), model.has_fixed_weights()};
  if (is_users) {
    check_declared_loss(plan, dataset, model);
  } else {
    report.learnt = learnt_tensors(model, {});
  }
  if (trains) {
    if (is_users && model.parameters().empty()) {
      check_with_twin(settings, plan, dataset);  // which may know why it has none
    }
    check_trainable(model.trained_parameters());
  }
  check_frozen(model.frozen_buffers(), [&] { report.metrics = try_forward(model, plan, dataset); });
  report.loss = name_of(choose_loss(plan, data, model));
  if (defaults_to_returned_loss(settings, model)) {
    report.findings.push_back(SettingIssue::correction("loss", "the model's own loss was ignored"));
  }
  if (is_users) {
    report.learnt = check_with_twin(settings, plan, dataset);
  }
  if (plan.may_fuse && trains && !model.dense_layers().empty()) {
    check_dense_layers(model, data, tried_batch(dataset, plan.at(Phase::training), model));
  }
  if (must_be_causal) {
    check_causal(settings, plan, dataset, model);
  }
}

}  // namespace packrun::worker
