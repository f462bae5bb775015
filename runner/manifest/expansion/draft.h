#pragma once

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/keys/applicable_keys.h"

namespace packrun::manifest {

/// A job in the making.
struct Draft {
  struct Choice {
    const Assignment* assignment;
    const JobKey* key;
  };

  const ApplicableKeys* schema;
  std::map<std::string_view, Choice> strongest;
  std::vector<std::string_view> faulty_keys;  ///< whose errors have been reported

  /// Whether the key was written for this job, and so wins over its parent's.
  bool owns(std::string_view key) const {
    const auto found = strongest.find(key);
    return found != strongest.end() && !yields_to_parent(*found->second.assignment);
  }

  /// Whether the job's own entry has the key, or one that is nested in it.
  bool states(std::string_view key) const {
    return std::ranges::any_of(strongest, [&](const auto& each) {
      const Layer layer = each.second.assignment->layer;
      return (each.first == key || is_within(each.first, key)) &&
             (layer == Layer::job || layer == Layer::sweep);
    });
  }

  /// Whether the job gives `key` a value, or tries to.
  bool sets(std::string_view key) const {
    const auto found = strongest.find(key);
    return found != strongest.end() ? found->second.assignment->value->kind != Kind::null
                                    : std::ranges::count(faulty_keys, key) > 0;
  }
};

}  // namespace packrun::manifest
