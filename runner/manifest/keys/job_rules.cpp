#include "runner/manifest/keys/job_rules.h"

#include <fmt/format.h>

#include "runner/job/metric_goal.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

using Rules = std::vector<BrokenRule>;

void check_required(const Settings& settings, const ApplicableKeys& schema, Rules& broken) {
  for (const auto& [name, key] : schema.keys) {
    if (!key->is_required(settings) || settings.has(name)) {
      continue;
    }
    BrokenRule& rule = broken.emplace_back();
    rule.keys = {key->parameter.name};
    rule.message = in_quotes(name) + " is missing";
    if (name == "model.plugin") {
      rule.suggestion = "give the job a model, as in model: {plugin: mlp}";
    } else if (name == "dataset.plugin") {
      rule.suggestion = "name an entry of 'datasets', or write dataset: {plugin: NAME, ...}";
    } else {
      rule.suggestion = fmt::format("it is {}: {}", describe(*key), key->parameter.help);
    }
  }
}

void check_optimizer(const Settings& settings, Rules& broken) {
  if (settings.get_or("optimizer.nesterov", false) &&
      (settings.get<double>("optimizer.momentum") == 0 ||
       settings.get<double>("optimizer.dampening") != 0)) {
    broken.push_back({{"optimizer.nesterov", "optimizer.momentum", "optimizer.dampening"},
                      "'optimizer.nesterov' needs a momentum above 0 and no dampening",
                      "set optimizer.momentum, for example to 0.9, and leave dampening at 0"});
  }
  const Value* betas = settings.find("optimizer.betas");
  if (betas != nullptr && betas->as<Value::List>().size() != 2) {
    broken.push_back({{"optimizer.betas"},
                      "'optimizer.betas' must be two numbers, but is " + canonical_json(*betas),
                      "write [0.9, 0.999]; as an axis of a sweep, [[0.9, 0.999], [0.9, 0.99]]"});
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
    broken.push_back({{"dataset.normalize", kMean, kStd},
                      "'dataset.normalize' needs both 'mean' and 'std'",
                      "write normalize: {mean: [0.5], std: [0.25]}"});
  } else if (means != stds && means != 1 && stds != 1) {
    broken.push_back({{kStd, kMean},
                      fmt::format("'dataset.normalize' has {} means but {} stds", means, stds),
                      "give one for each channel, or one for all"});
  }
}

void check_folds(const Settings& settings, Rules& broken) {
  constexpr const char* kFolds = "dataset.folds";
  constexpr const char* kFold = "dataset.fold";
  if (!settings.has(kFolds)) {
    if (settings.has(kFold)) {
      broken.push_back({{kFold, kFolds},
                        "'dataset.fold' needs 'dataset.folds'",
                        "say how many there are, as in folds: 5"});
    }
    return;
  }
  const auto folds = settings.get<int64_t>(kFolds);
  if (settings.get_or("dataset.val_fraction", 0.0) > 0) {
    broken.push_back(
        {{"dataset.val_fraction", kFolds},
         "'dataset.folds' and 'dataset.val_fraction' both choose the validation samples",
         "remove one of them"});
  }
  if (settings.has(kFold)) {
    if (settings.get<int64_t>(kFold) >= folds) {
      broken.push_back(
          {{kFold, kFolds},
           fmt::format("there is no fold {} of {}", settings.get<int64_t>(kFold), folds),
           fmt::format("folds are numbered from 0 to {}", folds - 1)});
    }
  } else if (settings.get_or<std::string>("split", "") != "test") {
    broken.push_back(
        {{kFolds, kFold, "split", "task"},
         "'dataset.folds' needs 'dataset.fold', the one that this job holds out",
         fmt::format("for a job for each, add sweep: {{grid: {{dataset.fold: {{range: [0, "
                     "{}]}}}}}}; to hold out none, set dataset.folds: null",
                     folds)});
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
    broken.push_back({{kNormalize, "dataset.target"},
                      "'dataset.normalize_y' does not go with 'target: " + target + "'",
                      target == "input"
                          ? "remove it: 'normalize' scales the input and so the target"
                          : "remove it: it is for a target of quantities"});
  } else if (loss == "bce" || loss == "cross_entropy") {
    broken.push_back({{kNormalize, "loss"},
                      "'dataset.normalize_y' does not go with 'loss: " + loss + "'",
                      "remove it, or use mse or mae"});
  }
}

void check_early_stop(const Settings& settings, Rules& broken) {
  constexpr const char* kMetric = "early_stop.metric";
  if (!settings.has(kMetric)) {
    return;
  }
  const auto [metric, better] = parse_metric_goal(settings.get<std::string>(kMetric));
  if (!metric.starts_with("val_") && !metric.starts_with("train_")) {
    broken.push_back({{kMetric},
                      in_quotes(metric) + " is not measured while a job trains",
                      "name a metric of val or train, such as val_loss or val_accuracy"});
  } else if (!better) {
    broken.push_back({{kMetric},
                      "it is not clear whether " + in_quotes(metric) + " should rise or fall",
                      fmt::format("write \"max:{0}\" or \"min:{0}\"", metric)});
  }
}

}  // namespace

std::vector<BrokenRule> broken_rules(const Settings& settings, const ApplicableKeys& schema) {
  Rules broken;
  check_required(settings, schema, broken);
  check_optimizer(settings, broken);
  check_normalization(settings, broken);
  check_folds(settings, broken);
  check_target(settings, broken);
  check_early_stop(settings, broken);
  if (const Value* trainable = settings.find("trainable");
      trainable != nullptr && trainable->as<Value::List>().empty()) {
    broken.push_back({{"trainable"},
                      "'trainable' is empty, so nothing would be trained",
                      "write \"*\" to train every tensor"});
  }
  if (schema.choices.value_of("task") == "train" && settings.at("batch_size").is<std::string>()) {
    broken.push_back({{"batch_size"},
                      "'batch_size: auto' is only for jobs with task: eval",
                      "the batch size changes what training learns, so give a number"});
  }
  return broken;
}

}  // namespace packrun::manifest
