#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace packrun {

/// Some jobs of a manifest wait for others. They are named by their place in it, and every
/// `earlier` one comes before every `later` one.
struct Dependency {
  std::string name;  ///< of the earlier jobs' entry
  std::vector<size_t> earlier;
  std::vector<size_t> later;
  bool needs_weights = false;  ///< for a plain `from`
  bool ranks = false;          ///< for `from.best`; with neither, it is an `after`
};

}  // namespace packrun
