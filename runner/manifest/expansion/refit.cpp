#include "runner/manifest/expansion/refit.h"

#include <algorithm>

#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

/// As far as the settings tell: a plugin may also bring a split that they do not name.
bool names_validation_data(const Settings& settings) {
  const Value* split = settings.find("dataset.val");
  return settings.has("dataset.fold") || settings.get_or("dataset.val_fraction", 0.0) > 0 ||
         (split != nullptr && *split != Value{int64_t{0}}) ||
         !settings.flatten("dataset.val.").empty();
}

/// A value is the winner's to give if both jobs mean the same by its key. Two optimizers do, but
/// for their defaults; two plugins do not.
bool carries_over(const JobKey& key, const JobKey* winners_key, const Value* value) {
  return winners_key == &key ||
         (winners_key != nullptr && find_job_key(key.parameter.name) != nullptr &&
          value != nullptr && *value != winners_key->parameter.default_value);
}

}  // namespace

void Refit::take_settings(Draft& draft, Settings& settings) const {
  if (draft.schema->choices.value_of("task") == "eval") {
    diagnostics.error({entry.best->mean_over.front().place,
                       "with 'mean_over' several jobs win, so there are no weights to evaluate",
                       "refit in this entry and evaluate in another with 'from', or remove "
                       "'mean_over' to evaluate the single best job"});
    draft.faulty_keys.emplace_back();
    return;
  }
  const bool has_own_dataset = draft.strongest.contains("dataset.plugin") &&
                               (!draft.strongest.contains("dataset") ||
                                settings.at("dataset") != winner.settings.at("dataset"));
  const auto is_written = [&](std::string_view name) {
    const auto found = draft.strongest.find(name);
    return found != draft.strongest.end() && found->second.assignment->layer != Layer::datasets;
  };
  for (const auto& [name, key] : draft.schema->keys) {
    const Value* value = winner.settings.find(name);
    if (!is_left_to_winner(name, *entry.best) || is_written(name) ||
        std::ranges::any_of(key->rivals, is_written) ||
        !carries_over(*key, winners_schema.find(name), value)) {
      continue;
    }
    const bool is_tuned = tuned_keys.contains(key->parameter.name) && name != "dataset" &&
                          key->parameter.type != ValueType::path;
    if (has_own_dataset && (name == "dataset" || is_within(name, "dataset")) && !is_tuned) {
      continue;
    }
    settings.set(key->parameter.name, value != nullptr ? *value : Value{});
    for (const std::string& rival : key->rivals) {
      if (value != nullptr && !winner.settings.has(rival)) {
        settings.set(rival, {});
      }
    }
  }
  if (!is_written("weights")) {
    share_parent(winner, settings);
  }
  if (entry.best->averages("dataset.fold") && !draft.states("dataset.fold")) {
    settings.set("dataset.fold", {});
    settings.set("dataset.folds", {});
  }
  drop_what_needs_others(draft, settings);
}

void Refit::drop_what_needs_others(Draft& draft, Settings& settings) const {
  const bool has_lost_validation =
      names_validation_data(winner.settings) && !names_validation_data(settings);
  Choices choices = draft.schema->choices;
  const std::string_view method = choices.value_of("early_stop.method");
  const bool drops_best = has_lost_validation && !draft.states("save.weights") &&
                          choices.value_of("save.weights") == "best";
  // ASHA has no others to compare a refit with.
  const bool drops_method = !draft.states("early_stop") &&
                            (method == "asha" || (method == "patience" && has_lost_validation));
  if (!drops_best && !drops_method) {
    return;
  }
  if ((drops_best || method == "patience") && !draft.states("epochs") && !draft.states("steps")) {
    diagnostics.error(
        {entry.place,
         "validation chose how long the winner trained, and " + in_quotes(entry.name) +
             " has no validation data",
         "give it its own 'epochs' or 'steps', or a 'dataset.val_fraction' to go by"});
    draft.faulty_keys.emplace_back();
  }
  const auto choose = [&](const char* selector, const char* value) {
    choices.select(selector, value);
    settings.set(selector, {value});
  };
  if (drops_best) {
    choose("save.weights", "last");
  }
  if (drops_method) {
    choose("early_stop.method", "none");
  }
  draft.schema = &schema_of(choices);
  Settings::Entries kept = settings.own();
  std::erase_if(kept, [&](const auto& setting) {
    return is_within(setting.first, "early_stop") && draft.schema->find(setting.first) == nullptr;
  });
  settings = Settings(std::move(kept), draft.schema->defaults);
}

}  // namespace packrun::manifest
