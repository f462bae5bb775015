// Telling which errors have the same cause.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace packrun {

/// A key that is equal for errors that differ only in numbers, addresses, job ids and paths, or
/// after their first lines. It is not meant to be shown.
std::string cause_of(std::string_view error);

struct Cause {
  std::vector<size_t> members;  ///< indices of its errors, ascending
  bool varies = false;          ///< whether their texts differ
};

/// The commonest cause comes first, and of equals the earliest. Empty errors are left out.
std::vector<Cause> group_by_cause(const std::vector<std::string>& errors);

}  // namespace packrun
