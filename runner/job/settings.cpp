#include "runner/job/settings.h"

#include <stdexcept>

namespace packrun {

const Value* Settings::find(std::string_view key) const {
  for (const Entries* layer : {&own_, base_.get()}) {
    if (layer == nullptr) {
      continue;
    }
    if (const auto found = layer->find(key); found != layer->end()) {
      return found->second.is_none() ? nullptr : &found->second;
    }
  }
  return nullptr;
}

const Value& Settings::at(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) {
    throw std::out_of_range("the setting '" + std::string(key) + "' is missing");
  }
  return *value;
}

Settings::Entries Settings::flatten(std::string_view prefix) const {
  Entries entries;
  for (const Entries* layer : {&own_, base_.get()}) {
    if (layer == nullptr) {
      continue;
    }
    for (auto entry = layer->lower_bound(prefix);
         entry != layer->end() && entry->first.starts_with(prefix); ++entry) {
      entries.try_emplace(entry->first.substr(prefix.size()), entry->second);
    }
  }
  std::erase_if(entries, [](const auto& entry) { return entry.second.is_none(); });
  return entries;
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  std::vector<std::string> found;
  for (const Value& item : get_or(key, Value::List())) {
    found.push_back(item.as<std::string>());
  }
  return found;
}

}  // namespace packrun
