#include "runner/job/setting_views.h"

#include <cmath>
#include <utility>

namespace packrun {

RunLimits::RunLimits(const Settings& settings)
    : retries(settings.get_or<int64_t>("retries", 0)),
      timeout_seconds(settings.get_or("timeout", kUnlimited)),
      hang_seconds(settings.get_or("hang_timeout", kDefaultHangSeconds)),
      checkpoint_seconds(settings.get_or("checkpoint_every", kUnlimited)) {}

DeviceRequest::DeviceRequest(const Settings& settings)
    : may_share(settings.get_or<std::string>("share", "") != "never" && !settings.has("gpus")),
      threads(static_cast<int>(settings.get_or<int64_t>("threads", 1))),
      gpus(static_cast<int>(settings.get_or<int64_t>("gpus", 0))) {
  const auto word = settings.get_or<std::string>("device", "");
  if (word == "cpu") {
    type = Type::cpu;
  } else if (word == "cuda" || gpus > 0) {
    type = Type::cuda;
  } else if (word == "any" && !settings.has("command")) {
    type = Type::any;
  }
}

EarlyStop::EarlyStop(const Settings& settings)
    : goal(parse_metric_goal(settings.get_or<std::string>("early_stop.metric", "val_loss"))) {
  const auto word = settings.get_or<std::string>("early_stop.method", "");
  if (word == "patience") {
    method = Method::patience;
    patience = settings.get<int64_t>("early_stop.patience");
    min_delta = settings.get<double>("early_stop.min_delta");
  } else if (word == "asha") {
    method = Method::asha;
    min_epochs = settings.get<double>("early_stop.min_epochs");
    reduction = settings.get<int64_t>("early_stop.reduction");
    Value::List parts{settings.has("dataset") ? settings.at("dataset") : Value{},
                      settings.has("validate_every") ? settings.at("validate_every") : Value{}};
    for (const auto& [name, value] : settings.flatten("early_stop.")) {
      parts.push_back(value);
    }
    cohort = canonical_json({std::move(parts)});
  }
}

bool EarlyStop::improves(double score, double best) const {
  const Better better = goal.better.value();
  return std::isfinite(score) &&
         is_better(score, better == Better::higher ? best + min_delta : best - min_delta, better);
}

std::string parent_id(const Settings& settings) {
  return settings.get_or<std::string>("parent", "");
}

bool saves_weights(const Settings& settings) {
  return settings.get_or<std::string>("save.weights", "none") != "none";
}

bool saves_only_trained(const Settings& settings) {
  return settings.get_or<std::string>("save.only", "") == "trainable";
}

bool saves_state(const Settings& settings) {
  return settings.get_or(kSaveStateKey, false);
}

bool resumes_parent(const Settings& settings) {
  return settings.get_or(kResumeKey, false);
}

bool is_export(const Settings& settings) {
  const Value* plugin = settings.find("model.plugin");
  return plugin != nullptr && plugin->is<Path>() &&
         plugin->as<Path>().resolved.ends_with("/exported.so");
}

bool compiles_if_it_pays(const Settings& settings) {
  return settings.get_or<std::string>("compile", "") == "auto";
}

int64_t ignored_label(const Settings& settings) {
  return settings.get_or("ignore_index", kUsualIgnoredLabel);
}

const Path& plugin_file(const Settings& settings, PluginKind kind) {
  return settings.get<Path>(kind == PluginKind::model ? "model.plugin" : "dataset.plugin");
}

}  // namespace packrun
