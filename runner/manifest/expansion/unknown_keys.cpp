#include "runner/manifest/expansion/unknown_keys.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/manifest/entries/axis.h"
#include "runner/manifest/keys/command_keys.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/keys/structure_keys.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {
namespace {

std::string_view last_part(std::string_view key) {
  return key.substr(key.rfind('.') + 1);
}

Names all_keys(const ApplicableKeys& schema) {
  Names names;
  for (const auto& [name, key] : schema.keys) {
    names.emplace_back(name);
  }
  for (const JobKey& key : job_keys()) {
    names.push_back(key.parameter.name);
  }
  return names;
}

// The next part of each key that starts with `prefix`.
Names parts_after(std::string_view prefix, const Names& keys) {
  std::set<std::string> parts;
  for (const std::string& key : keys) {
    if (key.starts_with(prefix)) {
      parts.insert(key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size()));
    }
  }
  return {parts.begin(), parts.end()};
}

// What other tools call the same thing.
std::optional<std::string> synonym_of(std::string_view name) {
  static constexpr auto kSynonyms = std::to_array<std::array<std::string_view, 2>>({
      {"learning_rate", "optimizer.lr"},
      {"wd", "optimizer.weight_decay"},
      {"epsilon", "optimizer.eps"},
      {"optim", "optimizer"},
      {"lr_scheduler", "schedule"},
      {"step_size", "schedule.every"},
      {"warmup", "schedule.warmup_steps"},
      {"num_epochs", "epochs"},
      {"max_epochs", "epochs"},
      {"num_steps", "steps"},
      {"max_steps", "steps"},
      {"iterations", "steps"},
      {"batch", "batch_size"},
      {"bs", "batch_size"},
      {"random_seed", "seed"},
      {"criterion", "loss"},
      {"checkpoint", "weights"},
      {"data", "dataset"},
      {"grad_clip", "clip_grad_norm"},
      {"max_grad_norm", "clip_grad_norm"},
      {"accumulate_grad_batches", "accumulate"},
      {"gradient_accumulation_steps", "accumulate"},
      {"param_groups", "optimizer.groups"},
      {"class_weight", "class_weights"},
      {"ema_decay", "ema"},
      {"num_classes", "dataset.classes"},
      {"early_stopping", "early_stop"},
      {"monitor", "early_stop.metric"},
      {"grace_period", "early_stop.min_epochs"},
      {"reduction_factor", "early_stop.reduction"},
      {"depends_on", "after"},
      {"validation_split", "dataset.val_fraction"},
      {"n_splits", "dataset.folds"},
      {"kfold", "dataset.folds"},
  });
  for (const auto& [synonym, key] : kSynonyms) {
    if (synonym == name) {
      return std::string(key);
    }
  }
  return std::nullopt;
}

std::optional<std::string> probably_meant(const std::string& key, const Names& keys) {
  const std::string_view name = last_part(key);
  const std::string prefix = key.substr(0, key.size() - name.size());
  if (const auto synonym = synonym_of(name)) {
    return synonym;
  }
  if (name == "type" && std::ranges::count(keys, prefix + "name") > 0) {
    return prefix + "name";
  }
  Names siblings = parts_after(prefix, keys);
  if (prefix.empty()) {
    siblings.insert(siblings.end(), keys.begin(), keys.end());
    std::ranges::copy(names_of(kEntryHeadings), std::back_inserter(siblings));
  }
  if (const auto sibling = nearest_word(name, siblings)) {
    return prefix + *sibling;
  }
  if (name == "name" || name == "plugin") {
    return std::nullopt;
  }
  const auto misplaced = std::ranges::find(keys, name, last_part);
  return misplaced != keys.end() ? std::optional(*misplaced) : std::nullopt;
}

std::string advice_on_form(const std::string& key, const Assignment& assignment) {
  const std::string_view name = last_part(key);
  if (assignment.value->kind == Kind::missing && parse_integer(name)) {
    return "a comma ends a value inside {...}: write 0.5 or 20_000, and a list as [A, B]";
  }
  if (assignment.key().find_first_of(":=") != std::string::npos) {
    return "write KEY: VALUE, with a space after the colon";
  }
  if (nearest_word(name, {"python", "_target_"}) && !python_group_of(key).empty()) {
    return "Python code is named by python: \"MODULE:NAME\", directly under " +
           in_quotes(python_group_of(key));
  }
  if (key == "from" || key == "after") {
    return "'from' and 'after' can only be written directly in an item of 'jobs'";
  }
  if (key == "early_stop.mode") {
    return "the metric's name tells which way is better; else write metric: \"max:NAME\"";
  }
  if (key == "zip" || key == "random" || key == "search" || key == "exclude") {
    return "it goes under 'sweep'";
  }
  if (key == "name" || key == "sweep" || key == "grid") {
    return assignment.layer == Layer::job
               ? "write sweep: {grid: {KEY: [VALUES]}}"
               : "'name' and 'sweep' can only be written directly in an item of 'jobs'";
  }
  if (key == "model.name" || key == "dataset.name") {
    return "write 'model: NAME' or 'dataset: NAME', or use the key 'plugin'";
  }
  if (assignment.layer == Layer::command_line && (key == "output" || key == "policy")) {
    return "use the option --" + key;
  }
  return "";
}

// Whether it is a key, or a group of them, that only other sorts of job have.
bool is_foreign(const std::string& name, const ApplicableKeys& schema) {
  const auto is_named = [&](std::string_view key) { return key == name || is_within(key, name); };
  return std::ranges::any_of(all_keys(schema), is_named) &&
         std::ranges::none_of(schema.keys, [&](const auto& key) { return is_named(key.first); });
}

Rejection unknown(const std::string& key, const Assignment& assignment,
                  const ApplicableKeys& schema) {
  const Names keys = all_keys(schema);
  const std::string prefix = key.substr(0, key.size() - last_part(key).size());
  Rejection rejection{{assignment.path.place_of(key.size()), "unknown key " + in_quotes(key),
                       advice_on_form(key, assignment)},
                      key,
                      key};
  const auto* plugin = schema.choices.plugin_over(key);
  if (plugin != nullptr && plugin->value_or(nullptr) != nullptr) {
    rejection.error.message += " for the plugin " + in_quotes((**plugin)->name);
  }
  if (rejection.error.suggestion.empty()) {
    const auto meant = probably_meant(key, keys);
    if (schema.choices.is_command() && prefix.empty() && (!meant || is_foreign(*meant, schema))) {
      rejection.error.suggestion =
          "a command's own settings go under 'params', as in " + in_quotes("params." + key);
      return rejection;
    }
    rejection.meant = meant.value_or(key);
    rejection.error.suggestion =
        meant ? did_you_mean(*meant)
              : "the keys here are " + listed(parts_after(prefix, keys), "and");
  }
  return rejection;
}

Rejection not_applicable(const JobKey& key, const Condition& condition,
                         const Assignment& assignment, const ApplicableKeys& schema) {
  // A whole "optimizer:" on an eval job is one error.
  const std::string& name = key.parameter.name;
  const std::string group = name.substr(0, name.find('.'));
  const bool group_applies = std::ranges::any_of(
      schema.keys, [&](const auto& other) { return is_within(other.first, group); });
  const std::string subject = group_applies ? name : group;
  return {{assignment.path.place_of(subject.size()),
           fmt::format("{} does not apply when {} is {}", in_quotes(subject), condition.selector,
                       schema.choices.value_of(condition.selector)),
           schema.choices.is_command() && condition.selector == "task"
               ? "remove it; a command's own settings go under 'params', and into its words"
               : fmt::format("remove it, or set {} to {}", condition.selector,
                             listed(condition.values, "or"))},
          subject,
          subject};
}

Rejection not_a_group(const JobKey& key, const Assignment& assignment) {
  const std::string& name = key.parameter.name;
  const auto axis_kind = nearest_word(last_part(assignment.key()), {"glob", "range"});
  std::string advice;
  if (std::ranges::count(distribution_names(), last_part(assignment.key())) > 0) {
    advice = "a distribution goes under sweep.random";
  } else if (axis_kind == last_part(assignment.key())) {
    advice = "an axis goes under sweep.grid, and not in a list";
  } else if (axis_kind) {
    advice = did_you_mean(*axis_kind);
  }
  return {{assignment.path.place_of(name.size()),
           fmt::format("{} must be {}, but is a mapping", in_quotes(name), describe(key)), advice},
          name,
          name};
}

}  // namespace

bool is_group(std::string_view group, const ApplicableKeys& schema) {
  return std::ranges::any_of(all_keys(schema),
                             [&](const std::string& key) { return is_within(key, group); });
}

Rejection reject(const Assignment& assignment, const ApplicableKeys& schema) {
  const std::string& key = assignment.key();
  if (const std::string_view group = python_group_of(key);
      (group == "optimizer" || group == "schedule") && schema.choices.names_object(group)) {
    const JobKey& name = *find_job_key(spelt_out(std::string(group)));
    if (const Condition* condition = schema.unmet_condition(name)) {
      return not_applicable(name, *condition, assignment, schema);
    }
    return {{assignment.path.place_of(key.size()),
             in_quotes(key) + " and 'python' cannot both be given",
             "remove one of them; an argument of that name goes under '_kwargs_'"},
            key,
            key};
  }
  const JobKey* named = find_named_key(key);
  if (schema.choices.is_command() && !python_group_of(key).empty()) {
    named = find_job_key(spelt_out(std::string(python_group_of(key))));
  }
  if (const Condition* condition = named != nullptr ? schema.unmet_condition(*named) : nullptr) {
    return not_applicable(*named, *condition, assignment, schema);
  }
  // The outermost part that is wrong is the error, however many keys are nested in it.
  for (size_t end = key.find('.');; end = key.find('.', end + 1)) {
    const std::string part = key.substr(0, end);
    const JobKey* known = schema.find(part) != nullptr ? schema.find(part) : find_job_key(part);
    if (known != nullptr && end == std::string::npos) {
      return not_applicable(*known, *schema.unmet_condition(*known), assignment, schema);
    }
    if (!is_group(part, schema)) {
      return known != nullptr ? not_a_group(*known, assignment) : unknown(part, assignment, schema);
    }
    if (end == std::string::npos) {
      const Names parts = parts_after(key + ".", all_keys(schema));
      return {
          wrong_value(*assignment.value, key, "a mapping", "its keys are " + listed(parts, "and")),
          key, key};
    }
  }
}

}  // namespace packrun::manifest
