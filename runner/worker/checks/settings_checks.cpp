#include "runner/worker/checks/settings_checks.h"

#include <algorithm>

#include "formats/listing.h"
#include "formats/weights/name_patterns.h"
#include "runner/job/metric_goal.h"
#include "runner/job/setting_views.h"
#include "runner/support/text/spelling.h"

namespace packrun::worker {
namespace {

using Start = LearntTensor::Start;

constexpr const char* kOrStateUntrained = "; if that is meant, state `untrained: true`";

bool loads_weights(const Settings& settings) {
  return settings.has("weights") || settings.has("parent");
}

std::vector<LearntTensor> not_loaded(const Settings& settings, std::vector<LearntTensor> tensors) {
  if (loads_weights(settings)) {
    const formats::NamePatterns skipped = settings.texts("weights_skip");
    std::erase_if(tensors, [&](const LearntTensor& tensor) {
      return !std::ranges::all_of(tensor.names, [&](const std::string& name) {
        return formats::matches_any(skipped, name);
      });
    });
  }
  return tensors;
}

bool is_from_file(const std::vector<LearntTensor>& tensors) {
  return std::ranges::count(tensors, Start::fixed, &LearntTensor::start) > 0 &&
         std::ranges::count(tensors, Start::seeded, &LearntTensor::start) == 0;
}

std::string_view layer_of(const LearntTensor& tensor) {
  const std::string_view name = tensor.names.front();
  return name.substr(0, name.rfind('.'));
}

bool trains_layer_of(const LearntTensor& tensor, const std::vector<LearntTensor>& tensors) {
  return std::ranges::any_of(tensors, [&](const LearntTensor& other) {
    return other.is_trained && layer_of(other) == layer_of(tensor);
  });
}

void check_untrained(const Settings& settings, const std::vector<LearntTensor>& tensors,
                     bool has_fixed_weights, std::vector<SettingIssue>& issues) {
  if (settings.get_or("untrained", false)) {
    return;
  }
  const bool trains = settings.get<std::string>("task") == "train";
  const bool loads = loads_weights(settings);
  if (!trains && !loads) {
    if (!tensors.empty() && !has_fixed_weights && !is_from_file(tensors)) {
      issues.push_back({true, "task", "this job scores a model that has not been trained",
                        std::string("give it `weights` or `from`") + kOrStateUntrained});
    }
    return;
  }
  for (const LearntTensor& tensor : not_loaded(settings, tensors)) {
    // A random tensor that the model itself freezes is part of its design. It takes a whole frozen
    // layer to suggest that weights were forgotten.
    const bool is_left_out = loads || (tensor.start == Start::seeded && settings.has("trainable") &&
                                       !trains_layer_of(tensor, tensors));
    if (is_left_out && !(trains && tensor.is_trained)) {
      const std::string advice = loads ? "train it, or take it out of `weights_skip`"
                                       : "give the job `weights` or `from`, or train it";
      issues.push_back({true, loads ? "weights_skip" : "trainable",
                        "`" + tensor.names.front() + "` is neither loaded nor trained",
                        advice + kOrStateUntrained});
      return;
    }
  }
}

void check_watched_metric(const Settings& settings, const std::vector<std::string>& metrics,
                          std::vector<SettingIssue>& issues) {
  const std::string metric =
      parse_metric_goal(settings.get_or<std::string>("early_stop.metric", "")).metric;
  if (!metric.empty() && !metrics.empty() && std::ranges::count(metrics, metric) == 0) {
    issues.push_back({true, "early_stop.metric", c10::str("this job has no metric `", metric, "`"),
                      "it has " + formats::listing(metrics)});
  }
}

/// `metric` is that of a `from.best` that ranks this job.
void check_ranked_metric(const std::string& metric, const JobPlan& plan,
                         const DataDescription& data, const std::vector<std::string>& metrics,
                         std::vector<SettingIssue>& issues) {
  if (metric.empty() || metrics.empty() || std::ranges::count(metrics, metric) > 0) {
    return;
  }
  if (!names_its_split(metric)) {
    issues.push_back({true, "from.best", c10::str("does not measure `", metric, "`"),
                      c10::str("did you mean `", likely_column(metric), "`?")});
    return;
  }
  const std::string split = metric.substr(0, metric.find('_'));
  const bool is_scored = std::ranges::any_of(plan.phases, [&](const auto& phase) {
    return phase && name_of(phase->split) == split &&
           data.has_target[phase->split] == data.has_target[Split::train];
  });
  if (!is_scored) {
    issues.push_back({true, "from.best", c10::str("has no `", split, "` split to score"),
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
    issues.push_back({true, "from.best", c10::str("does not measure `", metric, "`"),
                      c10::str(nearest ? "did you mean `" + *nearest + "`? It" : "it", " has ",
                               formats::listing(measured), ", and `metrics` adds others")});
  }
}

}  // namespace

void check_settings(const Inspect& question, const JobPlan& plan, const DataDescription& data,
                    const ModelReport& model, std::vector<SettingIssue>& issues) {
  const Settings& settings = question.settings;
  check_watched_metric(settings, model.metrics, issues);
  if (question.ranked_by.starts_with("test_") &&
      std::ranges::count(issues, SettingIssue::Kind::trained_on_test, &SettingIssue::kind) > 0) {
    issues.push_back({true, "from.best", "has a `test` that it was trained on",
                      "rank by held-out samples; if these are meant, state `allow_overlap: true` "
                      "on the data set"});
  }
  check_ranked_metric(question.ranked_by, plan, data, model.metrics, issues);
  if (model.state) {
    check_untrained(settings, model.learnt, model.has_fixed_weights, issues);
  }
  if (ignored_label(settings) != kUsualIgnoredLabel && data.target && data.classes == 0) {
    issues.push_back({true, "ignore_index", "`ignore_index` is set, and `y` holds no class labels",
                      "remove it, or state `target: classes`"});
  }
  if (resumes_parent(settings) && !model.is_capturable) {
    issues.push_back({true, "from",
                      "`from.resume` needs the model's whole state, and it declares that it cannot "
                      "be captured, so it may keep some on the host",
                      "leave out `resume` to start anew from the parent's weights"});
  }
  if (!loads_weights(settings) && !settings.texts("weights_skip").empty()) {
    issues.push_back({true, "weights_skip", "`weights_skip` is set, and no weights are loaded",
                      "give the job `weights` or `from`"});
  }
  if (!settings.has("weights") && settings.has("weights_key")) {
    issues.push_back({true, "weights_key", "`weights_key` is set, and no `weights` are",
                      "give the job `weights`"});
  }
}

bool weights_follow_seed(const Settings& settings, const std::vector<LearntTensor>& tensors) {
  return !is_from_file(not_loaded(settings, tensors));
}

}  // namespace packrun::worker
