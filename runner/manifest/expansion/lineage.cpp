#include "runner/manifest/expansion/lineage.h"

#include <algorithm>

namespace packrun::manifest {
namespace {

bool holds_path(const Value& value) {
  return value.is<Path>() ||
         (value.is<Value::List>() && std::ranges::any_of(value.as<Value::List>(), holds_path));
}

}  // namespace

void inherit(std::string_view group, const Settings& parent, const ApplicableKeys& schema,
             const std::function<bool(std::string_view)>& is_own, Settings& child) {
  for (const auto& [name, key] : schema.keys) {
    if ((name == group || is_within(name, group)) && !is_own(name) &&
        std::ranges::none_of(key->rivals, is_own)) {
      const Value* value = parent.find(name);
      child.set(std::string(name), value != nullptr ? *value : Value{});
    }
  }
}

void name_parent(const Job& parent, Settings& child) {
  child.set("parent", {parent.id});
  if (parent.settings.get<std::string>("save.weights") == "best") {
    child.set("parent.save.weights", {"best"});
  }
}

bool names_parent(std::string_view key) {
  return key == "parent" || key == "parent.save.weights";
}

void share_parent(const Job& winner, Settings& refit) {
  for (const auto& [key, value] : winner.settings.flatten()) {
    if (names_parent(key)) {
      refit.set(key, value);
    }
  }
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
    const Value* own = is_within(key, "model") ? child.find(key) : nullptr;
    if (value != nullptr && (own == nullptr || *own != *value) && !is_within(key, "save")) {
      // As text, since the child does not read that file.
      child.set("parent." + key, holds_path(*value) ? Value{display_text(*value)} : *value);
    }
  }
}

}  // namespace packrun::manifest
