// Choosing tensors by shell-like patterns of their names, such as "fc.*".
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

namespace packrun::formats {

using NamePatterns = std::vector<std::string>;

inline bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

inline bool matches_any(const NamePatterns& patterns, const std::string& name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& pattern) { return matches(pattern, name); });
}

/// The first pattern that matches none of `names`, or null.
inline const std::string* find_idle_pattern(const NamePatterns& patterns,
                                            const std::vector<std::string>& names) {
  const auto idle = std::ranges::find_if(patterns, [&](const std::string& pattern) {
    return std::ranges::none_of(names,
                                [&](const std::string& name) { return matches(pattern, name); });
  });
  return idle == patterns.end() ? nullptr : &*idle;
}

/// A pattern for each top-level part of a model, the last first, since that is where its head is.
inline NamePatterns top_level_patterns(const std::vector<std::string>& names) {
  NamePatterns patterns;
  for (const std::string& name : names) {
    const size_t dot = name.find('.');
    const std::string pattern = dot == std::string::npos ? name : name.substr(0, dot) + ".*";
    if (std::ranges::count(patterns, pattern) == 0) {
      patterns.insert(patterns.begin(), pattern);
    }
  }
  return patterns;
}

}  // namespace packrun::formats
