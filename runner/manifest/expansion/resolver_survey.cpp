// The resolver's first look at all jobs, which finds the keys that apply to none.
#include <set>

#include "runner/manifest/expansion/resolver.h"
#include "runner/manifest/expansion/unknown_keys.h"

namespace packrun::manifest {
namespace {

// Whether an assignment that a schema has no key for is still no mistake.
bool is_excused(const Assignment& assignment, const ApplicableKeys& schema, bool is_whole_job) {
  if (assignment.value->kind == Kind::mapping && is_group(assignment.key(), schema)) {
    return true;
  }
  if (const auto* plugin = schema.choices.plugin_over(assignment.key())) {
    // The error is then about the plugin.
    return plugin->has_value() ? **plugin == nullptr : is_whole_job;
  }
  const JobKey* key = find_job_key(assignment.key());
  if (key == nullptr) {
    return false;
  }
  const std::string& selector = schema.unmet_condition(*key)->selector;
  const bool is_for_all_jobs =
      assignment.layer == Layer::defaults || assignment.layer == Layer::command_line;
  return schema.choices.value_of(selector).empty() || (selector == "task" && is_for_all_jobs);
}

/// Equal for the values of one axis.
std::pair<std::string_view, Place> axis_of(const Assignment& assignment) {
  return {assignment.key(), assignment.path.steps.back().place};
}

}  // namespace

Resolver::Resolver(PluginCatalog plugins, const Outline& outline, const PathResolver& paths,
                   DiagnosticSink& reporter)
    : outline_(outline), paths_(paths), reporter_(reporter), plugins_(std::move(plugins)) {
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
      survey_entry(entry, inherited, used[&entry]);
    }
  }
  report_rejected();
}

void Resolver::survey_entry(const Entry& entry, const Choices& inherited, std::set<Choices>& used) {
  survey(outline_.stack(entry, 0, Layer::job), inherited, false);
  for (size_t point = 0; point < entry.sweep.size(); ++point) {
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
    if (plugin == nullptr || plugin->has_value()) {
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
      reporter_.error(rejection.mistake, rejection.subject);
      state.meant = std::move(rejection.meant);
    }
  }
}

}  // namespace packrun::manifest
