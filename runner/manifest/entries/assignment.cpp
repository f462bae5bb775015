#include "runner/manifest/entries/assignment.h"

#include <algorithm>

#include "runner/job/job_keys.h"

namespace packrun::manifest {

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
  }

  for (const Member& member : value.members) {
    if (!is_free_key(member.key)) {
      add({assignment.path.child(member.key, member.place), member.value, layer_,
           assignment.merged || member.merged, assignment.dataset_definition},
          assignments);
    }
  }
  if (value.members.empty() && !assignment.path.steps.empty()) {
    assignments.push_back(std::move(assignment));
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
  return (assignment.key() == "model.plugin" || assignment.key() == "weights" ||
          assignment.key() == "weights_key" || assignment.key() == "weights_skip") &&
         (yields_to_parent(assignment) || assignment.layer == Layer::command_line);
}

}  // namespace packrun::manifest
