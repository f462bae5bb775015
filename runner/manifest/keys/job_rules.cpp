#include "runner/manifest/keys/job_rules.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/job/metric_goal.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/keys/command_keys.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

/// Collects broken rules, but for those that may follow from an error that has been reported.
struct Rules {
  const std::vector<std::string_view>& faulty_keys;
  std::vector<SettingIssue> issues;

  /// The rule depends on `keys`, and is shown at the first.
  void add(std::initializer_list<std::string_view> keys, std::string message,
           std::string suggestion) {
    const auto is_affected = [](std::string_view key, std::string_view faulty) {
      return faulty.empty() || key == faulty || is_within(key, faulty);
    };
    if (std::ranges::find_first_of(keys, faulty_keys, is_affected) == keys.end()) {
      issues.push_back(
          {true, std::string(*keys.begin()), std::move(message), std::move(suggestion)});
    }
  }
};

void check_required(const Settings& settings, const ApplicableKeys& applicable, Rules& broken) {
  for (const auto& [name, key] : applicable.keys) {
    if (!key->is_required(settings) || settings.has(name)) {
      continue;
    }
    const std::string message = in_quotes(name) + " is missing";
    if (name == "model.plugin") {
      broken.add(
          {name}, message,
          "give the job a model, as in model: {plugin: mlp} or model: {python: \"net:Net\"}");
    } else if (name == "dataset.plugin") {
      broken.add({name}, message,
                 "name an entry of 'datasets', or write dataset: {plugin: NAME, ...}");
    } else {
      broken.add({name}, message, fmt::format("it is {}: {}", describe(*key), key->parameter.help));
    }
  }
}

void check_python(const Settings& settings, const ApplicableKeys& applicable, Rules& broken) {
  constexpr const char* kExample = "write python: \"MODULE:NAME\", with its arguments beside it";
  const Plugin* model = applicable.choices.plugin_over("model.plugin")->value_or(nullptr);
  if (model != nullptr && model->is_python && !settings.has("model.python")) {
    broken.add({"model.python"}, "'model.python' is missing", kExample);
  }
  if (settings.has("loss") && settings.has("loss.python")) {
    broken.add({"loss"}, "'loss' and 'loss.python' cannot both be given", "remove one of them");
  }
  if (!is_python(settings, "dataset") || settings.has("dataset.python")) {
    return;
  }
  bool has_split = false;
  for (const std::string_view split : kPythonSplits) {
    const std::string name = std::string(split) + ".python";
    has_split = has_split || settings.has(name);
    if (!settings.has(name) &&
        (settings.has(split) || !settings.flatten(std::string(split) + '.').empty())) {
      broken.add({name}, in_quotes(name) + " is missing",
                 "if one split comes from Python, all do: " + std::string(kExample));
      return;
    }
  }
  if (!has_split && !settings.has("model.python")) {
    broken.add(
        {"dataset.python", "dataset.train.python", "dataset.val.python", "dataset.test.python"},
        "'dataset.python' is missing", kExample);
  }
}

void check_optimizer(const Settings& settings, Rules& broken) {
  if (is_python(settings, "optimizer")) {
    return;
  }
  if (settings.get_or("optimizer.nesterov", false) &&
      (settings.get<double>("optimizer.momentum") == 0 ||
       settings.get<double>("optimizer.dampening") != 0)) {
    broken.add({"optimizer.nesterov", "optimizer.momentum", "optimizer.dampening"},
               "'optimizer.nesterov' needs a momentum above 0 and no dampening",
               "set optimizer.momentum, for example to 0.9, and leave dampening at 0");
  }
  const Value* betas = settings.find("optimizer.betas");
  if (betas != nullptr && betas->as<Value::List>().size() != 2) {
    broken.add({"optimizer.betas"},
               "'optimizer.betas' must be two numbers, but is " + canonical_json(*betas),
               "write [0.9, 0.999]; as an axis of a sweep, [[0.9, 0.999], [0.9, 0.99]]");
  }
}

void check_normalization(const Settings& settings, Rules& broken) {
  constexpr const char* kMean = "dataset.normalize.mean";
  constexpr const char* kStd = "dataset.normalize.std";
  if (!settings.has(kMean) && !settings.has(kStd)) {
    return;
  }
  const size_t means = settings.get_or(kMean, Value::List()).size();
  const size_t stds = settings.get_or(kStd, Value::List()).size();
  if (means == 0 || stds == 0) {
    broken.add({"dataset.normalize", kMean, kStd},
               "'dataset.normalize' needs both 'mean' and 'std'",
               "write normalize: {mean: [0.5], std: [0.25]}");
  } else if (means != stds && means != 1 && stds != 1) {
    broken.add({kStd, kMean},
               fmt::format("'dataset.normalize' has {} means but {} stds", means, stds),
               "give one for each channel, or one for all");
  }
}

void check_folds(const Settings& settings, Rules& broken) {
  constexpr const char* kFolds = "dataset.folds";
  constexpr const char* kFold = "dataset.fold";
  if (!settings.has(kFolds)) {
    if (settings.has(kFold)) {
      broken.add({kFold, kFolds}, "'dataset.fold' needs 'dataset.folds'",
                 "say how many there are, as in folds: 5");
    }
    return;
  }
  const auto folds = settings.get<int64_t>(kFolds);
  if (settings.get_or("dataset.val_fraction", 0.0) > 0) {
    broken.add({"dataset.val_fraction", kFolds},
               "'dataset.folds' and 'dataset.val_fraction' both choose the validation samples",
               "remove one of them");
  }
  if (settings.has(kFold)) {
    if (settings.get<int64_t>(kFold) >= folds) {
      broken.add({kFold, kFolds},
                 fmt::format("there is no fold {} of {}", settings.get<int64_t>(kFold), folds),
                 fmt::format("folds are numbered from 0 to {}", folds - 1));
    }
  } else if (settings.get_or<std::string>("split", "") != "test") {
    broken.add({kFolds, kFold, "split", "task"},
               "'dataset.folds' needs 'dataset.fold', the one that this job holds out",
               fmt::format("for a job for each, add sweep: {{grid: {{dataset.fold: {{range: [0, "
                           "{}]}}}}}}; to hold out none, set dataset.folds: null",
                           folds));
  }
}

void check_target(const Settings& settings, Rules& broken) {
  constexpr const char* kNormalize = "dataset.normalize_y";
  if (!settings.get_or(kNormalize, false)) {
    return;
  }
  const auto target = settings.get_or<std::string>("dataset.target", "");
  const auto loss = settings.get_or<std::string>("loss", "");
  if (target == "classes" || target == "input") {
    broken.add({kNormalize, "dataset.target"},
               "'dataset.normalize_y' does not go with 'target: " + target + "'",
               target == "input" ? "remove it: 'normalize' scales the input and so the target"
                                 : "remove it: it is for a target of quantities");
  } else if (loss == "bce" || loss == "cross_entropy") {
    broken.add({kNormalize, "loss"}, "'dataset.normalize_y' does not go with 'loss: " + loss + "'",
               "remove it, or use mse or mae");
  }
}

void check_early_stop(const Settings& settings, Rules& broken) {
  constexpr const char* kMetric = "early_stop.metric";
  if (!settings.has(kMetric)) {
    return;
  }
  const auto [metric, better] = parse_metric_goal(settings.get<std::string>(kMetric));
  if (!settings.has("command") && !metric.starts_with("val_") && !metric.starts_with("train_")) {
    broken.add({kMetric}, in_quotes(metric) + " is not measured while a job trains",
               "name a metric of val or train, such as " +
                   (names_its_split(metric) ? "val_loss or val_accuracy" : likely_column(metric)));
  } else if (!better) {
    broken.add({kMetric}, "it is not clear whether " + in_quotes(metric) + " should rise or fall",
               fmt::format("write \"max:{0}\" or \"min:{0}\"", metric));
  }
}

}  // namespace

std::vector<SettingIssue> broken_rules(const Settings& settings, const ApplicableKeys& applicable,
                                       const std::vector<std::string_view>& faulty_keys) {
  Rules broken{faulty_keys};
  check_required(settings, applicable, broken);
  if (applicable.choices.is_command()) {
    std::vector<SettingIssue> issues;
    used_placeholders(settings, issues);
    for (SettingIssue& issue : issues) {
      broken.add({issue.key, "params"}, std::move(issue.message), std::move(issue.suggestion));
    }
    check_early_stop(settings, broken);
    return std::move(broken.issues);
  }
  if (settings.has("gpus") && !settings.has("model.python")) {
    broken.add({"gpus", "model.python"}, "'gpus' is for a command or a model in Python",
               "a plugin's model runs on one GPU; `share: never` gives it that whole");
  }
  if (settings.get_or<std::string>("compile", "") == "always" && !settings.has("model.python") &&
      !is_export(settings)) {
    broken.add({"compile", "model.python"}, "only a model in Python or an export can be compiled",
               "name its class with `model: {python: \"MODULE:NAME\"}`");
  }
  check_python(settings, applicable, broken);
  check_optimizer(settings, broken);
  check_normalization(settings, broken);
  check_folds(settings, broken);
  check_target(settings, broken);
  check_early_stop(settings, broken);
  if (const Value* weights = settings.find("class_weights");
      weights != nullptr && weights->is<Value::List>() &&
      std::ranges::all_of(weights->as<Value::List>(),
                          [](const Value& weight) { return weight.as<double>() == 0; })) {
    broken.add({"class_weights"}, "'class_weights' gives no class any weight",
               "list a number for each class, or write balanced");
  }
  if (const Value* trainable = settings.find("trainable");
      trainable != nullptr && trainable->as<Value::List>().empty()) {
    broken.add({"trainable"}, "'trainable' is empty, so nothing would be trained",
               "write \"*\" to train every tensor");
  }
  if (applicable.choices.value_of("task") == "train" && !is_python(settings, "dataset") &&
      settings.at("batch_size").is<std::string>()) {
    broken.add({"batch_size"}, "'batch_size: auto' is only for jobs with task: eval",
               "the batch size changes what training learns, so give a number");
  }
  return std::move(broken.issues);
}

}  // namespace packrun::manifest
