#include "runner/manifest/keys/applicable_keys.h"

#include <algorithm>

namespace packrun::manifest {

std::string_view Choices::value_of(std::string_view selector) const {
  return selected.at(std::ranges::find(kSelectors, selector) - kSelectors.begin());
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
    if (unmet_condition(key) == nullptr) {
      keys[key.parameter.name] = &key;
    }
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
  const auto found = keys.find(key);
  return found == keys.end() ? nullptr : found->second;
}

const Condition* ApplicableKeys::unmet_condition(const JobKey& key) const {
  const Condition& condition = key.only_if;
  if (condition.selector.empty()) {
    return nullptr;
  }
  if (const Condition* outer = unmet_condition(*find_job_key(condition.selector))) {
    return outer;
  }
  return std::ranges::count(condition.values, choices.value_of(condition.selector)) > 0
             ? nullptr
             : &condition;
}

}  // namespace packrun::manifest
