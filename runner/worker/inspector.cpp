#include "runner/worker/inspector.h"

#include "runner/job/python_call.h"
#include "runner/job/sharing_keys.h"
#include "runner/protocol/worker_activity.h"
#include "runner/worker/checks/model_checks.h"
#include "runner/worker/checks/settings_checks.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/loader.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/python_turn.h"
#include "runner/worker/state/weights.h"
#include "runner/worker/trunk/trunk.h"

namespace packrun::worker {

Inspection Inspector::inspect(const Inspect& question) {
  const PythonTurn turn;
  const Settings& settings = question.settings;
  Inspection inspection;
  std::vector<SettingIssue>& issues = inspection.issues;
  std::string data_key;
  attempt("weights", issues,
          [&] { data_key = DataCache::key_of(settings, question.parent_statistics); });
  if (!issues.empty()) {
    return inspection;
  }
  if (const auto broken = broken_datasets_.find(data_key); broken != broken_datasets_.end()) {
    return {broken->second};
  }
  std::shared_ptr<const Dataset> dataset;
  attempt("dataset", issues, [&] { dataset = data_->open(settings, question.parent_statistics); });
  if (!dataset) {
    return {broken_datasets_[data_key] = issues};
  }
  issues = dataset->warnings();
  inspection.dataset_bytes = dataset->description().bytes();
  inspection.statistics = dataset->statistics();

  std::optional<JobPlan> plan;
  bool must_be_causal = false;
  attempt("dataset", issues, [&] {
    plan.emplace(settings, dataset->description());
    must_be_causal = predicts_next_position(*dataset, plan->at(plan->main_phase()).split);
  });
  if (!plan) {
    return inspection;
  }
  inspection.training_steps = plan->batches(Phase::training);
  inspection.scoring_batches = plan->scoring_batches();
  inspection.batch_size = plan->at(plan->main_phase()).order.batch_size;
  inspection.steps_per_epoch =
      plan->steps_in(plan->at(plan->main_phase()).order.batches_per_pass());
  // A capture check covers only the phases that its job has.
  inspection.data_shape =
      c10::str(shape_key(dataset->description()), ";", plan->batch_sizes().back(), ";",
               plan->has(Phase::validation) || plan->has(Phase::scoring));

  const ModelReport& model = report_on_model(settings, *plan, *dataset, must_be_causal);
  inspection.loss = model.loss;
  inspection.has_classes_first = model.has_classes_first;
  inspection.suits_channels_last = model.suits_channels_last;
  inspection.is_compilable = model.is_compilable;
  inspection.repaid_per_step = model.repaid_per_step;
  inspection.has_target = dataset->description().target && !dataset->description().target_is_input;
  issues.insert(issues.end(), model.issues.begin(), model.issues.end());
  check_settings(question, *plan, dataset->description(), model, issues);
  if (model.state) {
    // A real parameter may set a width.
    int64_t elements = 0;
    for (const formats::WantedTensor& tensor : *model.state) {
      elements += c10::multiply_integers(tensor.shape);
      if (settings.has("parent") || plan->saved_weights != SavedWeights::none) {
        inspection.tensor_shapes[tensor.name] = tensor.shape;
      }
    }
    inspection.data_shape += c10::str(";", elements);
  }
  if (!std::ranges::all_of(model.learnt, &LearntTensor::is_trained)) {
    // Kept features change a step's time and memory.
    inspection.data_shape += features_key(*plan, dataset->description());
    inspection.may_share_passes = may_share_passes(*plan, dataset->description());
  }
  inspection.weights_follow_seed = weights_follow_seed(settings, model.learnt);
  if (settings.has("weights") && model.state) {
    attempt("weights", issues, [&] { check_weights(settings, *model.state); });
  }
  return inspection;
}

void Inspector::attempt(const std::string& key, std::vector<SettingIssue>& issues,
                        const std::function<void()>& part) {
  channel_->send(Inspecting{key});
  channel_->flush();
  const ActivityScope activity(own_activity().driver, 0);  // each part has `hang_timeout` to itself
  try {
    part();
  } catch (const SettingError& error) {
    issues.push_back({true, error.key(), error.what(), error.suggestion()});
  } catch (const std::exception& error) {
    issues.push_back({true, key, message_of(error)});
  }
}

const ModelReport& Inspector::report_on_model(const Settings& settings, const JobPlan& plan,
                                              const Dataset& dataset, bool must_be_causal) {
  const DataDescription& data = dataset.description();
  std::string key =
      c10::str(computation_key(settings), model_key(settings), shape_key(data),
               data.plugin_numbered_classes, plan.saves_predictions, must_be_causal,
               plan.saved_weights != SavedWeights::none, settings.get_or("stochastic_eval", false),
               settings.get_or("bidirectional", false), at::IntArrayRef(data.trained_shape));
  if (uses_python(settings)) {
    // A checkpoint may give the model its arguments, and any key may bear on a LightningModule.
    // Scoring is tried on one data set of each shape, unless a data module may have hooks.
    const bool needs_data = plan.has(Phase::training) || settings.has("dataset.python");
    key += (needs_data ? inspection_key(settings) : trial_key(settings)) +
           (settings.has("weights") ? settings.get<Path>("weights").resolved : "");
  }
  for (const std::optional<PhasePlan>& phase : plan.phases) {
    key += phase ? c10::str(";", data.has_target[phase->split], ",", phase->order.batch_size, ",",
                            phase->last_batch_size())
                 : ";";
  }
  const auto [entry, is_new] = models_.try_emplace(key);
  ModelReport& report = entry->second;
  if (is_new) {
    attempt("model", report.issues,
            [&] { dry_run(settings, plan, dataset, must_be_causal, report); });
  }
  return report;
}

}  // namespace packrun::worker
