#include "runner/views/status/job_labels.h"

#include <algorithm>

namespace packrun::views {
namespace {

constexpr size_t kMostKeys = 6;

bool differs(const Settings& left, const Settings& right, std::string_view key) {
  const Value* one = left.find(key);
  const Value* other = right.find(key);
  return one != nullptr && other != nullptr ? *one != *other : one != other;
}

}  // namespace

void JobLabels::add(const Job& job) {
  Entry& entry = entries_.try_emplace(job.name, Entry{&job.settings}).first->second;
  const auto compare = [&](const Settings::Entries& settings) {
    for (const auto& [key, value] : settings) {
      if (entry.varying_keys.size() == kMostKeys || entry.varying_keys.contains(key)) {
        continue;
      }
      // The data set's name stands for all its keys.
      const bool is_implied =
          key.starts_with("dataset.") && differs(job.settings, *entry.first, "dataset");
      if (!is_implied && !key.starts_with("winner.") && differs(job.settings, *entry.first, key)) {
        entry.varying_keys.insert(key);
      }
    }
  };
  compare(job.settings.own());
  if (const auto& base = job.settings.base(); base && entry.bases.insert(base.get()).second) {
    compare(*base);
  }
}

std::string JobLabels::operator()(const Job& job) const {
  const std::set<std::string>& keys = entries_.at(job.name).varying_keys;
  // A parent's settings say more than its id.
  const bool describes_parent =
      std::ranges::any_of(keys, [](const std::string& key) { return key.starts_with("parent."); });
  std::string text = job.name;
  for (const std::string& key : keys) {
    const Value* value = job.settings.find(key);
    if (value != nullptr && !(describes_parent && key == "parent")) {
      text += ' ' + key + '=' + display_text(*value);
    }
  }
  return text;
}

}  // namespace packrun::views
