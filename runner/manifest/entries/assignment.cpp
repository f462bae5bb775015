#include "runner/manifest/entries/assignment.h"

#include <algorithm>

#include "runner/job/job_keys.h"
#include "runner/job/python_call.h"
#include "runner/manifest/keys/python_values.h"

namespace packrun::manifest {
namespace {

/// "model.plugin" or "dataset.plugin" if `key` makes that Python's; else null.
const char* plugin_implied_by(std::string_view key) {
  const std::string_view object = object_named_by(key);
  if (object == "dataset" || std::ranges::count(kPythonSplits, object) > 0) {
    return "dataset.plugin";
  }
  return object == "model" ? "model.plugin" : nullptr;
}

void note_owner(const Node& mapping, Assignment& assignment) {
  const std::string& key = assignment.key();
  const std::string_view group = python_group_of(key);
  if (const Member* name = mapping.find("python");
      name != nullptr && !object_named_by(key + ".python").empty()) {
    assignment.owners[key.size()] = name->value->text;
  } else if (!group.empty() && key == group &&
             mapping.find(key == "model" || key == "dataset" ? "plugin" : "name") != nullptr) {
    assignment.owners[key.size()] = "";
  }
}

}  // namespace

bool defines_python_dataset(const Node& mapping) {
  return std::ranges::any_of(mapping.members, [](const Member& member) {
    const std::string key = "dataset." + member.key;
    return plugin_implied_by(key) != nullptr ||
           (member.value->find("python") != nullptr && std::ranges::count(kPythonSplits, key) > 0);
  });
}

KeyPath KeyPath::child(std::string_view key, Place place) const {
  KeyPath path = *this;
  path.dotted.append(steps.empty() ? "" : ".").append(key);
  path.steps.push_back({path.dotted.size(), place});
  return path;
}

Place KeyPath::place_of(size_t length) const {
  const auto step = std::ranges::lower_bound(steps, length, {}, &Step::length);
  return step != steps.end() ? step->place : steps.back().place;
}

Assignments Flattener::flatten(const KeyPath& path, const NodePtr& value) const {
  Assignments assignments;
  add({.path = path, .value = value, .layer = layer_}, assignments);
  std::ranges::stable_partition(assignments, &Assignment::merged);
  return assignments;
}

void Flattener::add(Assignment assignment, Assignments& assignments) const {
  const Node& value = *assignment.value;
  std::string& key = assignment.path.dotted;
  if (value.kind != Kind::mapping) {
    if (key == "dataset" && value.kind == Kind::scalar && dataset_names_.contains(value.text)) {
      assignment.dataset_definition = "entry " + value.text;
    } else {
      if (key == "dataset") {
        assignment.dataset_definition = "plugin " + value.text;
      }
      key = spelt_out(key);
    }
  } else if (const Member* plugin = value.find("plugin"); plugin != nullptr && key == "dataset") {
    assignment.dataset_definition = "plugin " + plugin->value->text;
  } else if (key == "dataset" && defines_python_dataset(value)) {
    const Member* name = value.find("python");
    assignment.dataset_definition = "python " + (name != nullptr ? name->value->text : "");
  }
  note_owner(value, assignment);

  for (const Member& member : value.members) {
    // In a mapping that Python is given, every key is data.
    const bool is_data = !assignment.owners.empty() && !assignment.owners.contains(key.size()) &&
                         !assignment.owners.rbegin()->second.empty();
    if (is_data || !is_free_key(member.key)) {
      Assignment inner = assignment;
      inner.path = assignment.path.child(member.key, member.place);
      inner.path.steps.back().is_quoted = member.is_quoted;
      inner.value = member.value;
      inner.merged = assignment.merged || member.merged;
      add(std::move(inner), assignments);
    }
  }
  if (value.members.empty() && !assignment.path.steps.empty()) {
    assignments.push_back(assignment);
    if (const char* plugin_key = plugin_implied_by(key)) {
      Assignment plugin = assignment;
      plugin.path = KeyPath().child(plugin_key, assignment.path.steps.back().place);
      plugin.value = make_node(Kind::scalar, value.place, kPythonPlugin);
      plugin.is_implied = true;
      assignments.push_back(std::move(plugin));
    }
  }
}

const Assignment* find_assignment(const Stack& stack, std::string_view key) {
  const auto found = std::find_if(stack.rbegin(), stack.rend(), [&](const Assignment* assignment) {
    return assignment->key() == key;
  });
  return found == stack.rend() ? nullptr : *found;
}

std::optional<Place> locate(const Stack& stack, std::string_view key) {
  for (const std::string& name : {spelt_out(std::string(key)), std::string(key)}) {
    if (const Assignment* assignment = find_assignment(stack, name)) {
      return assignment->value->place;
    }
  }
  for (auto assignment = stack.rbegin(); assignment != stack.rend(); ++assignment) {
    if (is_within((*assignment)->key(), key)) {
      return (*assignment)->path.place_of(key.size());
    }
  }
  const size_t dot = key.rfind('.');
  return dot == std::string_view::npos ? std::nullopt : locate(stack, key.substr(0, dot));
}

bool yields_to_parent(const Assignment& assignment) {
  return assignment.layer == Layer::defaults || assignment.merged;
}

bool is_replaced_by_parent(const Assignment& assignment) {
  return (assignment.key() == "model.plugin" || assignment.key() == "model.python" ||
          assignment.key() == "weights" || assignment.key() == "weights_key" ||
          assignment.key() == "weights_skip") &&
         (yields_to_parent(assignment) || assignment.layer == Layer::command_line);
}

}  // namespace packrun::manifest
