#include "runner/manifest/expansion/lineage.h"

#include <algorithm>
#include <array>

#include "runner/job/setting_views.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

bool holds_path(const Value& value) {
  return value.is<Path>() ||
         (value.is<Value::List>() && std::ranges::any_of(value.as<Value::List>(), holds_path));
}

/// As far as the settings tell: a plugin may also bring a split that they do not name.
bool names_validation_data(const Settings& settings) {
  const Value* split = settings.find("dataset.val");
  return settings.has("dataset.fold") || settings.get_or("dataset.val_fraction", 0.0) > 0 ||
         (split != nullptr && *split != Value{int64_t{0}}) ||
         !settings.flatten("dataset.val.").empty();
}

/// Whether the child has put something else in the place of the parent's argument, or of an object
/// that the argument belongs to.
bool is_displaced(std::string_view argument, const Settings& parent, const Settings& child,
                  const std::function<bool(std::string_view)>& is_own) {
  return std::ranges::any_of(child.own(), [&](const auto& setting) {
    const auto& [key, value] = setting;
    const std::string_view object = object_named_by(key);
    const bool is_other_object = !object.empty() && is_within(argument, object) &&
                                 (!parent.has(key) || parent.at(key) != value);
    const bool is_nested = is_within(key, argument) || is_within(argument, key);
    return (is_other_object || (is_nested && key != python_group_of(key))) && is_own(key);
  });
}

/// A value is the winner's to give if both jobs mean the same by its key. Two optimizers do, but
/// for their defaults; two plugins do not.
bool carries_over(const JobKey& key, const JobKey* winners_key, const Value* value) {
  if (key.syntax == Syntax::python ||
      (winners_key != nullptr && winners_key->syntax == Syntax::python)) {
    return winners_key != nullptr &&
           (winners_key->syntax == key.syntax || key.parameter.name == "optimizer.lr");
  }
  return winners_key == &key ||
         (winners_key != nullptr && find_job_key(key.parameter.name) != nullptr &&
          value != nullptr && *value != winners_key->parameter.default_value);
}

/// Whether a job's state keeps its meaning if `key` is as the child has it.
bool may_resume_with(std::string_view key, const Settings& parent, const Settings& child) {
  static constexpr auto kFixed = std::to_array<std::string_view>(
      {"task", "seed", "loss", "class_weights", "ignore_index", "batch_size", "drop_last",
       "accumulate", "trainable", "weights_skip", "optimizer.name", "optimizer.python",
       "optimizer.amsgrad"});
  const auto value_in = [&](const Settings& settings) {
    return settings.has(key) ? settings.at(key) : Value{};
  };
  if (key == "ema" || key == "optimizer.momentum") {
    const auto is_off = [](const Value& value) { return value.is_none() || value == Value{0.0}; };
    return is_off(value_in(parent)) == is_off(value_in(child));
  }
  const auto keeps_best = [](const Settings& settings) {
    return settings.get_or<std::string>("save.weights", "") == "best";
  };
  const bool is_fixed = std::ranges::count(kFixed, key) > 0 || is_within(key, "loss") ||
                        (is_within(key, "dataset") && key != "dataset.allow_overlap") ||
                        (key == "early_stop.metric" && keeps_best(parent) && keeps_best(child));
  return !is_fixed || value_in(parent) == value_in(child);
}

}  // namespace

void inherit(std::string_view group, const Settings& parent, const ApplicableKeys& schema,
             const std::function<bool(std::string_view)>& is_own, Settings& child) {
  auto keys = schema.keys_with_those_of(parent);
  keys.merge(schema.keys_with_those_of(child));
  for (const auto& [name, key] : keys) {
    if ((name == group || is_within(name, group)) && !is_own(name) &&
        std::ranges::none_of(key->rivals, is_own)) {
      const bool is_dropped =
          key->syntax == Syntax::python && is_displaced(name, parent, child, is_own);
      const Value* value = is_dropped ? nullptr : parent.find(name);
      child.set(std::string(name), value != nullptr ? *value : Value{});
    }
  }
}

void name_parent(const Job& parent, Settings& child) {
  child.set("parent", {parent.id});
  if (parent.settings.get_or<std::string>("save.weights", "") == "best") {
    child.set("parent.save.weights", {"best"});
  }
  if (parent.settings.has("command")) {
    child.set("parent.task", {"command"});
  }
}

void resume_parent(const Job& parent, Draft& draft, Settings& child, DiagnosticSink& diagnostics) {
  const auto is_written = [&](std::string_view key) { return draft.strongest.contains(key); };
  for (const auto& [name, key] : draft.schema->keys_with_those_of(parent.settings)) {
    const Value* value = parent.settings.find(name);
    const bool is_dropped =
        key->syntax == Syntax::python && is_displaced(name, parent.settings, child, is_written);
    if (value != nullptr && !name.starts_with("weights") && !is_written(name) && !is_dropped &&
        std::ranges::none_of(key->rivals, is_written)) {
      child.set(std::string(name), *value);
    }
  }
  if (child.has("steps")) {
    child.set("epochs", {});
  }
  child.set(kResumeKey, {true});
  for (const auto& [name, choice] : draft.strongest) {
    if (draft.faulty_keys.empty() && !may_resume_with(name, parent.settings, child)) {
      diagnostics.error(
          {choice.assignment->value->place,
           "a job with 'resume' goes on from its parent's state, which does not fit "
           "this " +
               in_quotes(name),
           "remove it, or leave out 'resume' to start anew from the parent's weights"});
      draft.faulty_keys.emplace_back();
    }
  }
}

bool names_parent(std::string_view key) {
  return key == "parent" || key == "parent.save.weights" || key == "parent.task" ||
         key == kResumeKey;
}

void name_selection(const Best& best, Settings& child) {
  child.set("from.best", {best.text});
  Value::List keys;
  for (const Best::Key& key : best.mean_over) {
    keys.push_back({key.name});
  }
  if (!keys.empty()) {
    child.set("from.mean_over", {std::move(keys)});
  }
}

void name_sample(const SearchSpec& search, size_t sample, Settings& settings) {
  settings.set("search.sample", {static_cast<int64_t>(sample)});
  settings.set("search.metric", {search.metric});
  settings.set("search.sampler", {search.sampler});
  settings.set("search.parallel", {static_cast<int64_t>(search.parallel)});
  settings.set("search.seed", {search.seed});
}

void show_winner(const Job& winner, Settings& refit) {
  refit.set("from", {winner.name});
  if (refit.has("parent")) {
    for (const auto& [key, value] : winner.settings.flatten("parent.")) {
      refit.set("parent." + key, value);
    }
  }
}

void show_parent(const Job& parent, const Stack& parents_stack, Settings& child) {
  child.set("from", {parent.name});
  for (const auto& [key, value] : parent.settings.flatten("parent.")) {
    child.set("parent.parent." + key, value);
  }
  for (const Assignment* assignment : parents_stack) {
    const std::string& key = assignment->key();
    const Value* value = assignment->layer == Layer::sweep ? parent.settings.find(key) : nullptr;
    const Value* own =
        is_within(key, "model") || is_within(key, "params") ? child.find(key) : nullptr;
    if (value != nullptr && (own == nullptr || *own != *value) && !is_within(key, "save")) {
      // As text, since the child does not read that file.
      child.set("parent." + key, holds_path(*value) ? Value{display_text(*value)} : *value);
    }
  }
}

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
  for (const auto& [name, key] : draft.schema->keys_with_those_of(winner.settings)) {
    const Value* value = winner.settings.find(name);
    if (key->syntax == Syntax::python && name != "optimizer.lr" &&
        is_displaced(name, winner.settings, settings, is_written)) {
      continue;
    }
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
  // It starts from the weights that the winner started from, if those were a parent's.
  for (const auto& [key, value] : winner.settings.flatten()) {
    if (names_parent(key) && !is_written("weights")) {
      settings.set(key, value);
    }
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
