#include "runner/manifest/entries/python_objects.h"

#include <algorithm>
#include <map>

#include "runner/job/job_keys.h"
#include "runner/job/python_call.h"
#include "runner/manifest/keys/python_values.h"

namespace packrun::manifest {
namespace {

/// For a key such as "optimizer.name", the group whose native kind it chooses; else empty.
std::string_view group_chosen_by(const Assignment& assignment) {
  const std::string_view group = python_group_of(assignment.key());
  return !group.empty() && !assignment.is_implied &&
                 assignment.key() == spelt_out(std::string(group))
             ? group
             : std::string_view();
}

/// What the mapping at `place` named, if the assignment was written in one that names anything.
const std::string* owner_at(const Assignment& assignment, std::string_view place) {
  const auto owner = assignment.owners.find(place.size());
  return owner != assignment.owners.end() && is_within(assignment.key(), place) ? &owner->second
                                                                                : nullptr;
}

bool lies_in_object(const Assignment& assignment) {
  return std::ranges::any_of(assignment.owners,
                             [](const auto& owner) { return !owner.second.empty(); });
}

bool replaces(const Assignment& strong, const Assignment& weak) {
  // These mean the same to every optimizer.
  if (weak.key() == "optimizer.lr" || weak.key().starts_with("optimizer.groups")) {
    return false;
  }
  if (const std::string_view place = object_named_by(strong.key()); !place.empty()) {
    const std::string* theirs = owner_at(weak, place);
    const std::string* ours = owner_at(strong, place);
    if (group_chosen_by(weak) == place ||
        (theirs != nullptr && (theirs->empty() || (ours != nullptr && *ours != *theirs)))) {
      return true;
    }
  } else if (const std::string_view group = group_chosen_by(strong); !group.empty()) {
    const std::string* theirs = owner_at(weak, group);
    return object_named_by(weak.key()) == group || (theirs != nullptr && !theirs->empty());
  }
  const auto is_argument = [](const Assignment& outer) {
    return outer.key().find('.') != std::string::npos && !is_kept_from_python(outer.key());
  };
  return (lies_in_object(strong) || lies_in_object(weak)) &&
         ((is_within(weak.key(), strong.key()) && is_argument(strong)) ||
          (is_within(strong.key(), weak.key()) && is_argument(weak)));
}

}  // namespace

void choose_objects(Stack& stack) {
  if (std::ranges::all_of(
          stack, [](const Assignment* each) { return object_named_by(each->key()).empty(); })) {
    return;
  }
  Stack kept;
  for (const Assignment* strong : stack) {
    // Two of equal strength are an error, or on a command line the last wins.
    std::erase_if(kept, [&](const Assignment* weak) {
      return (weak->layer != strong->layer || weak->merged != strong->merged ||
              weak->layer == Layer::command_line) &&
             replaces(*strong, *weak);
    });
    kept.push_back(strong);
  }
  stack = std::move(kept);
}

void note_key_orders(const Stack& stack, Settings& settings) {
  std::map<std::string, Value::List> orders;
  for (const Assignment* assignment : stack) {
    const std::string& key = assignment->key();
    const std::string_view group = python_group_of(key);
    if (group.empty() || !is_python(settings, group) || !settings.has(key) ||
        is_kept_from_python(key)) {
      continue;
    }
    const std::vector<KeyPath::Step>& steps = assignment->path.steps;
    for (size_t step = 1; step < steps.size(); ++step) {
      const size_t start = steps[step - 1].length;
      const std::string mapping = key.substr(0, start);
      if (mapping == group || settings.has(mapping + ".python")) {
        continue;
      }
      Value name = read_mapping_key(key.substr(start + 1, steps[step].length - start - 1),
                                    steps[step].is_quoted);
      const std::string order_key = mapping + '.' + std::string(kKeyOrder);
      const Value* inherited = settings.find(order_key);
      Value::List& order = orders[order_key];
      if (order.empty() && inherited != nullptr && inherited->is<Value::List>()) {
        order = inherited->as<Value::List>();
      }
      if (std::ranges::count(order, name) == 0) {
        order.push_back(std::move(name));
      }
    }
  }
  for (auto& [order_key, order] : orders) {
    const auto is_plain = [](const Value& name) {
      return name.is<std::string>() && name.as<std::string>().find('.') == std::string::npos;
    };
    if (!std::ranges::all_of(order, is_plain) || !std::ranges::is_sorted(order, {}, display_text)) {
      settings.set(order_key, {std::move(order)});
    }
  }
}

}  // namespace packrun::manifest
