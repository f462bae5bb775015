#include "runner/manifest/keys/applicable_keys.h"

#include <algorithm>

#include "runner/manifest/keys/command_keys.h"
#include "runner/manifest/keys/python_values.h"

namespace packrun::manifest {

const JobKey* Plugin::find_open(std::string_view key) const {
  const std::string pattern = std::string(key.substr(0, key.rfind('.') + 1)) + '*';
  const auto open = std::ranges::find_if(
      keys, [&](const JobKey& each) { return each.parameter.name == pattern; });
  if (open == keys.end()) {
    return nullptr;
  }
  const auto [entry, is_new] = open_keys.try_emplace(std::string(key), *open);
  if (is_new) {
    entry->second.parameter.name = key;
  }
  return &entry->second;
}

std::string_view Choices::value_of(std::string_view selector) const {
  return selected.at(std::ranges::find(kSelectors, selector) - kSelectors.begin());
}

bool Choices::names_object(std::string_view group) const {
  return has_object.at(std::ranges::find(kPythonGroups, group) - kPythonGroups.begin());
}

void Choices::select(std::string_view selector, std::string_view value) {
  selected.at(std::ranges::find(kSelectors, selector) - kSelectors.begin()) =
      *std::ranges::find(find_job_key(selector)->parameter.choices, value);
}

const std::optional<const Plugin*>* Choices::plugin_over(std::string_view key) const {
  for (const PluginKind kind : {PluginKind::model, PluginKind::dataset}) {
    if (is_within(key, name_of(kind))) {
      return &plugins[static_cast<size_t>(kind)];
    }
  }
  return nullptr;
}

ApplicableKeys::ApplicableKeys(const Choices& made) : choices(made) {
  for (const JobKey& key : job_keys()) {
    if (unmet_condition(key) == nullptr && !is_for_python(key.parameter.name)) {
      keys[key.parameter.name] = &key;
    }
  }
  for (const char* group : {"optimizer", "schedule"}) {
    if (is_for_python(std::string(group) + ".python")) {
      keys.erase(std::string(group) + ".name");
    }
  }
  if (is_for_python("schedule.python")) {
    keys["schedule.every"] = &python_schedule_interval();
  }
  if (const Plugin* dataset = choices.plugin_over("dataset.plugin")->value_or(nullptr);
      dataset != nullptr && dataset->is_python && keys.contains("batch_size")) {
    keys["batch_size"] = &python_batch_size();
  }
  for (const auto& plugin : choices.plugins) {
    if (plugin && *plugin != nullptr) {
      for (const JobKey& key : (*plugin)->keys) {
        keys[key.parameter.name] = &key;
      }
    }
  }
  Settings::Entries values;
  for (const auto& [name, key] : keys) {
    if (!key->parameter.default_value.is_none()) {
      values.emplace(name, key->parameter.default_value);
    }
  }
  defaults = std::make_shared<const Settings::Entries>(std::move(values));
}

const JobKey* ApplicableKeys::find(std::string_view key) const {
  if (const auto found = keys.find(key); found != keys.end()) {
    return found->second;
  }
  if (is_within(key, "tags")) {
    const auto [tag, is_new] = open_keys_.try_emplace(std::string(key), *find_job_key(key));
    if (is_new) {
      tag->second.parameter.name = key;
    }
    return &tag->second;
  }
  if (choices.is_command()) {
    return find_named_key(key);
  }
  if (!is_for_python(key)) {
    const auto* slot = choices.plugin_over(key);
    const Plugin* plugin = slot != nullptr ? slot->value_or(nullptr) : nullptr;
    return plugin != nullptr ? plugin->find_open(key) : nullptr;
  }
  const std::string name(key);
  return &open_keys_
              .try_emplace(name, JobKey{.parameter = {.name = name}, .syntax = Syntax::python})
              .first->second;
}

bool ApplicableKeys::is_for_python(std::string_view key) const {
  const std::string_view group = python_group_of(key);
  if (group.empty() || key == group) {
    return false;
  }
  if (!choices.names_object(group)) {
    const Plugin* dataset = choices.plugin_over("dataset.plugin")->value_or(nullptr);
    return dataset != nullptr && dataset->is_python &&
           std::ranges::any_of(kPythonSplits, [&](std::string_view split) {
             return key == split || is_within(key, split);
           });
  }
  const bool is_for_training = group == "optimizer" || group == "schedule";
  return !is_kept_from_python(key) && (!is_for_training || choices.value_of("task") == "train");
}

std::map<std::string_view, const JobKey*> ApplicableKeys::keys_with_those_of(
    const Settings& job) const {
  std::map<std::string_view, const JobKey*> all = keys;
  const bool has_open_keys = std::ranges::any_of(choices.plugins, [](const auto& plugin) {
    return plugin.value_or(nullptr) != nullptr && !(*plugin)->open_keys.empty();
  });
  if (has_open_keys || choices.is_command() || uses_python(job) ||
      std::ranges::count(choices.has_object, true) > 0) {
    for (const auto& [name, value] : job.flatten()) {
      if (const JobKey* key = find(name)) {
        all.emplace(key->parameter.name, key);
      }
    }
  }
  for (const auto& [name, value] : job.flatten("tags.")) {
    const JobKey* tag = find("tags." + name);
    all.emplace(tag->parameter.name, tag);
  }
  return all;
}

const Condition* ApplicableKeys::unmet_condition(const JobKey& key) const {
  const Condition& condition = key.only_if;
  if (condition.selector.empty()) {
    static const Condition kForModels{"task", {"train", "eval"}};
    return choices.is_command() && !key.suits_commands ? &kForModels : nullptr;
  }
  if (const Condition* outer = unmet_condition(*find_job_key(condition.selector))) {
    return outer;
  }
  return std::ranges::count(condition.values, choices.value_of(condition.selector)) > 0
             ? nullptr
             : &condition;
}

}  // namespace packrun::manifest
