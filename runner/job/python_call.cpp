#include "runner/job/python_call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "runner/job/job_keys.h"

namespace packrun {
namespace {

/// Removes from `entries` the one named `name`, and those within it, and returns their JSON.
std::string take_json(Settings::Entries& entries, const std::string& name);

std::string mapping_json(Settings::Entries entries) {
  std::vector<std::string> members;
  const auto add = [&](const std::string& name) {
    members.push_back(canonical_json({name}) + ':' + take_json(entries, name));
  };
  if (const auto order = entries.find(kKeyOrder);
      order != entries.end() && order->second.is<Value::List>()) {
    std::vector<std::string> names;
    for (const Value& key : order->second.as<Value::List>()) {
      names.push_back(display_text(key));
    }
    // "a.b" must be taken before "a".
    std::ranges::sort(names, std::greater());
    for (const std::string& name : names) {
      const auto inner = entries.lower_bound(name + '.');
      if (entries.contains(name) || (inner != entries.end() && is_within(inner->first, name))) {
        add(name);
      }
    }
  }
  while (!entries.empty()) {
    const std::string& first = entries.begin()->first;
    add(first.substr(0, first.find('.')));
  }
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

std::string take_json(Settings::Entries& entries, const std::string& name) {
  const std::string prefix = name + '.';
  Settings::Entries inner;
  for (auto entry = entries.lower_bound(prefix);
       entry != entries.end() && entry->first.starts_with(prefix); entry = entries.erase(entry)) {
    inner.emplace(entry->first.substr(prefix.size()), entry->second);
  }
  const auto own = entries.extract(name);
  if (own.empty() || !inner.empty()) {
    return mapping_json(std::move(inner));
  }
  const Value& value = own.mapped();
  return python_json(value.is<Path>() ? Value{value.as<Path>().resolved} : value);
}

}  // namespace

bool is_python(const Settings& settings, std::string_view group) {
  if (group != "dataset") {
    return settings.has(std::string(group) + ".python");
  }
  const Value* plugin = settings.find("dataset.plugin");
  return plugin != nullptr && plugin->is<Path>() && plugin->as<Path>().resolved == kPythonPlugin;
}

bool uses_python(const Settings& settings) {
  return std::ranges::any_of(kPythonGroups,
                             [&](std::string_view group) { return is_python(settings, group); });
}

bool is_kept_from_python(std::string_view key) {
  if (is_within(key, "dataset")) {
    return std::ranges::any_of(job_keys(), [&](const JobKey& row) {
      const std::string& name = row.parameter.name;
      return name == key || (name != "dataset" && is_within(key, name));
    });
  }
  return key == "model.plugin" || key == "optimizer.name" || key == "optimizer.groups" ||
         is_within(key, "optimizer.groups") || key == "schedule.name" || key == "schedule.every";
}

std::string python_call(const Settings& settings, std::string_view prefix) {
  if (!is_python(settings, prefix.substr(0, prefix.find('.')))) {
    return "{}";
  }
  Settings::Entries entries = settings.flatten(prefix);
  Value::List withheld;
  std::erase_if(entries, [&](const auto& entry) {
    const std::string key = std::string(prefix) + entry.first;
    if (!is_kept_from_python(key)) {
      return false;
    }
    const JobKey* row = find_job_key(key);
    if (prefix == "dataset." && row != nullptr && entry.first != "plugin" &&
        entry.second != row->parameter.default_value) {
      withheld.push_back({entry.first.substr(0, entry.first.find('.'))});
    }
    return true;
  });
  if (!withheld.empty() && entries.contains("python")) {
    entries["_packrun_"] = {std::move(withheld)};
  }
  return mapping_json(std::move(entries));
}

std::string python_json(const Value& value) {
  if (value.is<Value::List>()) {
    std::vector<std::string> items;
    for (const Value& item : value.as<Value::List>()) {
      items.push_back(python_json(item));
    }
    return fmt::format("[{}]", fmt::join(items, ","));
  }
  const std::string text = canonical_json(value);
  if (value.is<double>() && !std::isfinite(value.as<double>())) {
    return fmt::format(R"({{"python":"builtins:float","_args_":["{}"]}})", text);
  }
  return value.is<double>() && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace packrun
