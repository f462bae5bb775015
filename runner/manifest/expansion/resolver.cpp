#include "runner/manifest/expansion/resolver.h"

#include <algorithm>

#include "runner/job/command_line.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/entries/python_objects.h"
#include "runner/manifest/expansion/draft.h"
#include "runner/manifest/expansion/lineage.h"
#include "runner/manifest/expansion/unknown_keys.h"
#include "runner/manifest/keys/command_keys.h"
#include "runner/manifest/keys/job_rules.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/hash.h"

namespace packrun::manifest {
namespace {

bool are_equally_strong(const Assignment& a, const Assignment& b) {
  return a.layer == b.layer && a.merged == b.merged && a.value->kind != Kind::invalid;
}

// An interval that is a bare number counts what the job counts.
Value with_unit(const Value& value, const JobKey& key, const Settings& job) {
  return key.syntax == Syntax::interval && value.is<int64_t>()
             ? Value{interval_text(value.as<int64_t>(), job.has("steps"))}
             : value;
}

void give_units(const Draft& draft, Settings& settings) {
  for (const auto& [name, choice] : draft.strongest) {
    const Value* value = choice.key->syntax == Syntax::interval ? settings.find(name) : nullptr;
    if (value != nullptr) {
      settings.set(std::string(name), with_unit(*value, *choice.key, settings));
    }
  }
}

// Whether an assignment that a schema has no key for is still no error.
bool is_excused(const Assignment& assignment, const ApplicableKeys& schema, bool is_whole_job) {
  if (assignment.value->kind == Kind::mapping && is_group(assignment.key(), schema)) {
    return true;
  }
  if (schema.choices.is_command()) {
    return false;
  }
  if (const auto* plugin = schema.choices.plugin_over(assignment.key())) {
    // The error is then about the plugin.
    return plugin->has_value() ? **plugin == nullptr : is_whole_job;
  }
  const JobKey* key = find_job_key(assignment.key());
  if (key == nullptr || schema.unmet_condition(*key) == nullptr) {
    return false;
  }
  const std::string& selector = schema.unmet_condition(*key)->selector;
  const bool is_for_all_jobs =
      assignment.layer == Layer::defaults || assignment.layer == Layer::command_line;
  return schema.choices.value_of(selector).empty() || (selector == "task" && is_for_all_jobs);
}

/// The hash of a JSON object of the settings that differ from their defaults and can change a
/// result. Finished runs are found by it, so it never changes. `settings` lie over the schema's
/// defaults.
std::string job_id(const Settings& settings, const ApplicableKeys& schema) {
  std::string json = "{";
  for (const auto& [name, value] : settings.own()) {
    const JobKey* key = schema.find(name);  // null for those that name a parent
    if (!value.is_none() &&
        (key == nullptr || (key->in_id && value != key->parameter.default_value))) {
      json.append(json.size() > 1 ? ",\"" : "\"").append(name).append("\":");
      const bool is_argument =
          key != nullptr && (key->syntax == Syntax::python || key->syntax == Syntax::param);
      json.append(is_argument ? python_json(value) : canonical_json(value));
    }
  }
  return stable_hash(json + "}");
}

/// Whether the group has the key `python`. If the stack does not say, it is as `inherited`.
bool names_object(const Stack& stack, std::string_view group, const Choices& inherited) {
  const std::string name(group);
  const Assignment* object = find_assignment(stack, name + ".python");
  const Assignment* choice = object != nullptr ? object : find_assignment(stack, spelt_out(name));
  const bool has_parent = inherited.plugins.front().has_value();
  return choice == nullptr || (group == "loss" && has_parent && yields_to_parent(*choice))
             ? inherited.names_object(group)
             : object != nullptr;
}

/// Without the key, a model in Python is asked for its data. A split that is null is left out.
void settle_python_dataset(const Draft& draft, Settings& settings) {
  if (settings.has("model.python") && !settings.has("dataset.plugin") &&
      !draft.sets("dataset.plugin")) {
    settings.set("dataset.plugin", {Path{kPythonPlugin, kPythonPlugin}});
    settings.set("dataset", {kPythonPlugin});
  }
  for (const std::string_view split : kPythonSplits) {
    const Value* value = settings.has("dataset.python") ? nullptr : settings.find(split);
    if (value != nullptr && *value == Value{JsonText{"null"}}) {
      settings.set(std::string(split), {});
    }
  }
}

/// `command` says so by itself, unless a stronger layer gives the job a model or a task.
bool is_made_a_command(const Stack& stack) {
  const Assignment* command = find_assignment(stack, "command");
  const auto strength = [](const Assignment* each) {
    return std::pair(each->layer, !each->merged);
  };
  const Assignment* model = find_assignment(stack, "model.plugin");
  const Assignment* task = find_assignment(stack, "task");
  return command != nullptr && (model == nullptr || strength(model) <= strength(command)) &&
         (task == nullptr || strength(task) < strength(command));
}

/// Equal for the values of one axis.
std::pair<std::string_view, Place> axis_of(const Assignment& assignment) {
  return {assignment.key(), assignment.path.steps.back().place};
}

}  // namespace

Resolver::Resolver(PluginCatalog plugins, const Outline& outline, const PathResolver& paths,
                   DiagnosticSink& diagnostics)
    : outline_(outline), paths_(paths), diagnostics_(diagnostics), plugins_(std::move(plugins)) {
  // A key is also right if it suits the layers up to its own, whatever higher ones choose.
  for (const auto& [name, assignments] : outline.datasets) {
    Stack stack;
    for (const Assignment& assignment : assignments) {
      stack.push_back(&assignment);
    }
    survey(stack, {}, false);
  }
  survey(outline.stack({}, 0, Layer::defaults), {}, false);
  std::map<const Entry*, std::set<Choices>> used;
  for (const Entry& entry : outline.entries) {
    std::set<Choices> of_parents;
    for (const Link& link : entry.from) {
      for (const Entry* parent : link.entries) {
        for (const Choices& choices : used[parent]) {
          of_parents.insert(handed_down(choices, entry));
        }
      }
    }
    if (of_parents.empty()) {
      of_parents.emplace();
    }
    for (const Choices& inherited : of_parents) {
      SearchSpec* search = entry.sweep.search();
      if (search == nullptr) {
        survey_entry(entry, inherited, used[&entry]);
        continue;
      }
      for (const Draw& draw : search->trial_draws()) {
        search->current = draw;
        survey_entry(entry, inherited, used[&entry]);
      }
    }
  }
  report_rejected();
}

void Resolver::survey_entry(const Entry& entry, const Choices& inherited, std::set<Choices>& used) {
  survey(outline_.stack(entry, 0, Layer::job), inherited, false);
  for (size_t point = 0; point < entry.sweep.size(); ++point) {
    if (entry.sweep.sample_at(point) > 0) {
      continue;  // it has the keys of the first
    }
    if (!outline_.overrides.empty()) {
      survey(outline_.stack(entry, point, Layer::sweep), inherited, false);
    }
    const ApplicableKeys& schema = survey(outline_.stack(entry, point), inherited, true);
    used.insert(schema.choices);
    for (const Exclusion& exclusion : entry.sweep.exclusions()) {
      for (const Assignment& assignment : exclusion.values) {
        survey(assignment, schema, true);
      }
    }
  }
}

const ApplicableKeys& Resolver::survey(const Stack& stack, const Choices& inherited,
                                       bool is_whole_job) {
  const ApplicableKeys& schema = schema_of(stack, inherited);
  for (const Assignment* assignment : stack) {
    survey(*assignment, schema, is_whole_job);
  }
  return schema;
}

void Resolver::survey(const Assignment& assignment, const ApplicableKeys& schema,
                      bool is_whole_job) {
  State& state = states_[&assignment];
  if (state.accepted || (state.rejected_by == &schema && !is_whole_job)) {
    return;
  }
  const JobKey* key = schema.find(assignment.key());
  state.accepted = key != nullptr || assignment.value->kind == Kind::invalid ||
                   is_excused(assignment, schema, is_whole_job);
  if (!state.accepted) {
    const auto* plugin = schema.choices.plugin_over(assignment.key());
    if (plugin == nullptr || plugin->has_value() || schema.choices.is_command()) {
      state.rejected_by = &schema;
    }
    return;
  }
  // A value is checked even if no job uses it, but only a file that is used must exist.
  key = key != nullptr ? key : find_job_key(assignment.key());
  if (key != nullptr && key->parameter.type != ValueType::path &&
      assignment.value->kind != Kind::mapping) {
    read(assignment, *key);
  }
}

void Resolver::report_rejected() {
  // One value of a `zip` or a `choice` may happen to meet only jobs that its key is not for.
  std::set<std::pair<std::string_view, Place>> useful_axes;
  for (const auto& [assignment, state] : states_) {
    if (state.accepted && assignment->layer == Layer::sweep) {
      useful_axes.insert(axis_of(*assignment));
    }
  }
  for (auto& [assignment, state] : states_) {
    if (assignment->value->kind == Kind::invalid) {
      state.meant = assignment->key();
    } else if (!state.accepted && state.rejected_by != nullptr &&
               !useful_axes.contains(axis_of(*assignment))) {
      Rejection rejection = reject(*assignment, *state.rejected_by);
      diagnostics_.error(rejection.error, rejection.subject);
      state.meant = std::move(rejection.meant);
    }
  }
}

Choices Resolver::choices_of(const Job& job) {
  Choices choices;
  for (const std::string_view selector : kSelectors) {
    if (const Value* value = job.settings.find(selector)) {
      choices.select(selector, value->as<std::string>());
    }
  }
  for (size_t kind = 0; kind < kPluginKeys.size(); ++kind) {
    if (const Value* file = job.settings.find(kPluginKeys[kind])) {
      choices.plugins[kind] = &plugins_.at(file->as<Path>(), static_cast<PluginKind>(kind));
    }
  }
  for (size_t i = 0; i < kPythonGroups.size(); ++i) {
    choices.has_object[i] = job.settings.has(std::string(kPythonGroups[i]) + ".python");
  }
  return choices;
}

Choices Resolver::handed_down(Choices parents, const Entry& entry) {
  for (size_t i = 0; i < kSelectors.size(); ++i) {
    if (entry.is_refit() ? entry.best->averages(kSelectors[i]) : !entry.resumes) {
      parents.selected[i] = {};
    }
  }
  for (size_t i = 0; i < kPythonGroups.size(); ++i) {
    if (!entry.is_refit() && !entry.resumes &&
        (kPythonGroups[i] == "optimizer" || kPythonGroups[i] == "schedule")) {
      parents.has_object[i] = false;
    }
  }
  return parents;
}

const ApplicableKeys& Resolver::schema_of(const Stack& stack, const Choices& inherited) {
  Choices choices{.plugins = inherited.plugins};
  for (size_t i = 0; i < kSelectors.size(); ++i) {
    const JobKey& key = *find_job_key(kSelectors[i]);
    const Assignment* assignment = find_assignment(stack, kSelectors[i]);
    if (assignment == nullptr) {
      choices.selected[i] = inherited.selected[i];
      if (choices.selected[i].empty()) {
        choices.selected[i] = key.parameter.default_value.as<std::string>();
      }
    } else if (const auto& value = read(*assignment, key)) {
      choices.selected[i] = value->as<std::string>();
    }
  }
  if (is_made_a_command(stack) || choices.is_command()) {
    choices.select("task", "command");
    choices.plugins = {};
    return schemas_.try_emplace(choices, choices).first->second;
  }
  for (size_t kind = 0; kind < kPluginKeys.size(); ++kind) {
    if (const Assignment* assignment = find_assignment(stack, kPluginKeys[kind])) {
      read(*assignment, *find_job_key(kPluginKeys[kind]));
      choices.plugins[kind] = states_[assignment].plugin;
    }
  }
  for (size_t i = 0; i < kPythonGroups.size(); ++i) {
    choices.has_object[i] = names_object(stack, kPythonGroups[i], inherited);
  }
  return schemas_.try_emplace(choices, choices).first->second;
}

const std::optional<Value>& Resolver::read(const Assignment& assignment, const JobKey& key) {
  State& state = states_[&assignment];
  const auto [reading, is_new] = state.readings.try_emplace(&key);
  if (!is_new || assignment.value->kind == Kind::invalid) {
    return reading->second;
  }
  const auto* plugin_key = std::ranges::find(kPluginKeys, assignment.key());
  if (plugin_key == kPluginKeys.end()) {
    return reading->second = convert(*assignment.value, key);
  }
  const auto kind = static_cast<PluginKind>(plugin_key - kPluginKeys.begin());
  const PluginCatalog::Found found = plugins_.find(assignment, kind);
  state.plugin = found.plugin;
  if (found.plugin != nullptr) {
    reading->second = Value{found.file};
  }
  return reading->second;
}

std::optional<Value> Resolver::convert(const Node& node, const JobKey& key) {
  try {
    return read_value(node, key, paths_);
  } catch (const ManifestError& error) {
    diagnostics_.error(error, key.parameter.name);
    return std::nullopt;
  }
}

void Resolver::apply(const Assignment& assignment, Draft& draft) {
  if (const auto& meant = states_[&assignment].meant) {
    draft.faulty_keys.push_back(*meant);
    return;
  }
  const JobKey* key = draft.schema->find(assignment.key());
  if (key == nullptr || (assignment.value->kind == Kind::mapping && key->syntax != Syntax::python &&
                         is_group(assignment.key(), *draft.schema))) {
    return;
  }
  const Place place = assignment.path.place_of(assignment.key().size());
  const auto conflict_with = [&](std::string_view other) -> std::optional<Place> {
    const auto found = draft.strongest.find(other);
    if (found == draft.strongest.end() ||
        !are_equally_strong(*found->second.assignment, assignment)) {
      return std::nullopt;
    }
    draft.faulty_keys.push_back(assignment.key());
    return found->second.assignment->path.place_of(other.size());
  };
  const auto earlier = draft.strongest.find(assignment.key());
  if (earlier != draft.strongest.end() &&
      (assignment.is_implied || earlier->second.assignment->is_implied)) {
    if (assignment.value->text != earlier->second.assignment->value->text &&
        conflict_with(assignment.key())) {
      diagnostics_.error({place, in_quotes(assignment.key()) + " and 'python' cannot both be given",
                          "remove one of them; an argument called plugin goes under '_kwargs_'"});
    }
  } else if (assignment.layer != Layer::command_line) {  // where it is usual for the last to win
    if (const auto first = conflict_with(assignment.key())) {
      diagnostics_.error(given_twice(assignment.key(), *first, place));
    }
  }
  for (const std::string& rival : key->rivals) {
    const auto found = draft.strongest.find(rival);
    if (found == draft.strongest.end() || assignment.value->kind == Kind::null) {
      continue;
    }
    if (draft.sets(rival) && conflict_with(rival)) {
      diagnostics_.error(
          {place,
           in_quotes(assignment.key()) + " and " + in_quotes(rival) + " cannot both be given",
           "remove one of them"});
    }
    draft.strongest.erase(found);
  }
  draft.strongest.insert_or_assign(assignment.key(), Draft::Choice{&assignment, key});
}

std::optional<Value> Resolver::value_at(const Assignment& assignment, const JobKey& key,
                                        size_t point) {
  if (!assignment.series) {
    return read(assignment, key);
  }
  const auto& [text_at, stride] = *assignment.series;
  return convert({Kind::scalar, assignment.value->place, text_at(stride.index_at(point))}, key);
}

Settings Resolver::settings_of(Draft& draft, size_t point) {
  Settings settings({}, draft.schema->defaults);
  for (const auto& [name, choice] : draft.strongest) {
    const JobKey& key = *choice.key;
    const bool is_text = key.as_text && draft.sets(key.parameter.text_if_set);
    if (auto value = value_at(*choice.assignment, is_text ? *key.as_text : key, point)) {
      settings.set(std::string(name), std::move(*value));
    } else {
      draft.faulty_keys.push_back(name);
    }
  }
  if (draft.schema->choices.is_command()) {
    settings.set("task", {"command"});
    return settings;
  }
  if (settings.has("steps")) {
    settings.set("epochs", {});
  }
  if (saves_only_trained(settings) && draft.schema->choices.value_of("save.weights") == "none" &&
      !draft.strongest.contains("save.weights")) {
    settings.set("save.weights", {"last"});
  }
  const Plugin* dataset = draft.schema->choices.plugin_over("dataset.plugin")->value_or(nullptr);
  if (dataset != nullptr && !settings.has("dataset")) {
    settings.set("dataset", {dataset->name});
  }
  return settings;
}

void Resolver::descend(const Job& parent, Draft& draft, Settings& settings) {
  const auto refuse = [&](std::string_view key, const char* message, const char* suggestion) {
    diagnostics_.error({draft.strongest.at(key).assignment->value->place, message, suggestion});
    draft.faulty_keys.emplace_back();
  };
  if (draft.schema->choices.is_command() || is_command(parent.settings)) {
    if (is_command(parent.settings)) {
      inherit(
          "params", parent.settings, *draft.schema,
          [&](std::string_view key) { return draft.owns(key); }, settings);
    }
    name_parent(parent, settings);
    return;
  }
  if (draft.strongest.contains("weights") && draft.sets("weights")) {
    refuse("weights", "'weights' and 'from' cannot both be given",
           "a job with 'from' has its parent's weights");
  }
  if (const Value* plugin = settings.find("model.plugin");
      plugin != nullptr &&
      plugin->as<Path>().resolved != parent.settings.get<Path>("model.plugin").resolved) {
    refuse("model.plugin", "a job with 'from' has its parent's model, and this is another",
           "remove it; a parameter such as model.dropout may still be changed");
  }
  if (draft.owns("model.python") && parent.settings.has("model.python") &&
      settings.has("model.python") &&
      settings.at("model.python") != parent.settings.at("model.python")) {
    refuse("model.python", "a job with 'from' has its parent's model, and this is another",
           "remove it; an argument such as model.dropout may still be changed");
  }
  const auto is_own = [&](std::string_view key) { return draft.owns(key); };
  inherit("model", parent.settings, *draft.schema, is_own, settings);
  for (const char* trait : {"stochastic_eval", "bidirectional"}) {
    if (parent.settings.has(trait) && !is_own(trait)) {
      settings.set(trait, parent.settings.at(trait));
    }
  }
  // They give the outputs and the labels their meaning.
  if (!is_own("loss") && !is_own("loss.python")) {
    inherit("loss", parent.settings, *draft.schema, is_own, settings);
  } else if (!is_own("loss")) {
    settings.set("loss", {});
  }
  inherit("ignore_index", parent.settings, *draft.schema, is_own, settings);
  if (!draft.strongest.contains("dataset.plugin")) {
    inherit("dataset", parent.settings, *draft.schema, is_own, settings);
  } else if (draft.strongest.contains("dataset") &&
             settings.get_or<std::string>("dataset", "") ==
                 parent.settings.get<std::string>("dataset")) {
    // Another part would hold samples that the parent has trained on.
    const auto is_written = [&](std::string_view key) {
      return is_own(key) && draft.strongest.at(key).assignment->layer != Layer::datasets;
    };
    for (const char* key : {"dataset.folds", "dataset.fold", "dataset.val_fraction",
                            "dataset.split_seed", "dataset.group", "dataset.time"}) {
      inherit(key, parent.settings, *draft.schema, is_written, settings);
    }
  }
  name_parent(parent, settings);
}

bool Resolver::is_excluded(const Entry& entry, const Settings& settings,
                           const ApplicableKeys& schema) {
  const auto is_met = [&](const Assignment& wanted) {
    const JobKey* key = schema.find(wanted.key());
    if (key == nullptr) {
      return false;
    }
    const bool is_text = key->as_text && settings.has(key->parameter.text_if_set);
    const std::optional<Value>& value = read(wanted, is_text ? *key->as_text : *key);
    const Value* actual = settings.find(wanted.key());
    return value && with_unit(*value, *key, settings) == (actual != nullptr ? *actual : Value{});
  };
  bool is_dropped = false;
  for (const Exclusion& exclusion : entry.sweep.exclusions()) {
    if (std::ranges::all_of(exclusion.values, is_met)) {
      used_exclusions_.insert(&exclusion);
      is_dropped = true;
    }
  }
  return is_dropped;
}

std::optional<Job> Resolver::resolve(const Entry& entry, size_t point, const Job* parent,
                                     const std::set<std::string>& tuned_keys) {
  const Stack stack = outline_.stack(entry, point);
  Draft draft{
      &schema_of(stack, parent != nullptr ? handed_down(choices_of(*parent), entry) : Choices())};
  for (const Assignment* assignment : stack) {
    apply(*assignment, draft);
  }
  Settings settings = settings_of(draft, point);
  if (parent != nullptr && entry.is_refit()) {
    const auto schema_for = [this](const Choices& choices) -> const ApplicableKeys& {
      return schema_of({}, choices);
    };
    Refit{entry, *parent, schema_for(choices_of(*parent)), tuned_keys, schema_for, diagnostics_}
        .take_settings(draft, settings);
  } else if (parent != nullptr && is_command(parent->settings) &&
             !draft.schema->choices.is_command()) {
    diagnostics_.error(
        {entry.from.front().place,
         in_quotes(parent->name) + " is a command, so only a command can go on from it",
         "give this entry a 'command' that reads {parent.dir}, or write 'after'"});
    return std::nullopt;
  } else if (parent != nullptr && entry.resumes && draft.schema->choices.is_command()) {
    diagnostics_.error({entry.from.front().place,
                        "a command keeps its own state, so it has no 'resume'",
                        "leave that out, and have the program go on from {parent.dir}"});
    return std::nullopt;
  } else if (parent != nullptr) {
    descend(*parent, draft, settings);
    if (entry.resumes) {
      resume_parent(*parent, draft, settings, diagnostics_);
    }
  }
  if (entry.best) {
    name_selection(*entry.best, settings);
  }
  if (const SearchSpec* search = entry.sweep.search()) {
    name_sample(*search, entry.sweep.sample_at(point), settings);
  }
  give_units(draft, settings);
  settle_python_dataset(draft, settings);
  note_key_orders(stack, settings);
  // Before the rules, since a combination may be excluded because it breaks one.
  if (is_excluded(entry, settings, *draft.schema)) {
    return std::nullopt;
  }

  const std::vector<SettingIssue> broken = broken_rules(settings, *draft.schema, draft.faulty_keys);
  for (const SettingIssue& rule : broken) {
    diagnostics_.error(
        {locate(stack, rule.key).value_or(entry.place), rule.message, rule.suggestion});
  }
  if (!broken.empty() || !draft.faulty_keys.empty()) {
    return std::nullopt;
  }
  Job job{job_id(settings, *draft.schema), entry.name, std::move(settings)};
  if (is_command(job.settings)) {
    review_placeholders(draft, job);
  }
  return job;
}

void Resolver::review_placeholders(const Draft& draft, Job& job) {
  std::vector<SettingIssue> none;
  const std::set<std::string> used = used_placeholders(job.settings, none);
  if (used.contains("name")) {
    job.id = stable_hash(job.id + job.name);
  }
  for (const auto& [key, choice] : draft.strongest) {
    if (!is_within(key, "params")) {
      continue;
    }
    const Assignment& assignment = *choice.assignment;
    const bool is_used = used.contains("params") || used.contains(assignment.key());
    // One that all entries share need reach only some of their programs.
    const bool is_shared = !draft.states(key);
    const ParameterUse first{assignment.path.place_of(key.size()), is_used};
    ParameterUse& use =
        parameter_uses_.try_emplace({is_shared ? "" : job.name, assignment.key()}, first)
            .first->second;
    use.is_used = is_shared ? use.is_used || is_used : use.is_used && is_used;
  }
}

void Resolver::report_unused_params() const {
  for (const auto& [owner, use] : parameter_uses_) {
    if (const std::string& key = owner.second; !use.is_used) {
      diagnostics_.error({use.place, in_quotes(key) + " never reaches the program",
                          "write \"{" + key +
                              "}\" in `command` or `env`, or \"{params}\" for all as JSON; a mere "
                              "label goes in `tags`"});
    }
  }
}

std::string Resolver::group_of(const Job& candidate, const Best& best) {
  const ApplicableKeys& schema = schema_of({}, choices_of(candidate));
  Settings::Entries settings = candidate.settings.flatten();
  std::erase_if(settings, [&](const auto& setting) {
    return best.averages(setting.first) ||
           (schema.find(setting.first) == nullptr && !names_parent(setting.first));
  });
  // Samples with the same settings still compete.
  if (const Value* sample = candidate.settings.find("search.sample")) {
    settings["search"] = {Value::List{{candidate.name},
                                      *sample,
                                      candidate.settings.at("search.seed"),
                                      candidate.settings.at("search.sampler")}};
  }
  return job_id(Settings(std::move(settings)), schema);
}

}  // namespace packrun::manifest
