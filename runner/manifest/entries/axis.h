// The values that one key of a sweep takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/entries/search_spec.h"
#include "runner/manifest/yaml/paths.h"

namespace packrun::manifest {

struct Axis {
  Stride stride;
  std::vector<Assignments> values;  ///< a series has one, which stands for all
  /// If set, it chooses among `values` for each index of the stride.
  std::function<size_t(size_t index)> choose;
  std::string key;

  const Assignments& at(size_t point) const;
};

/// The names of the distributions of `sweep.random` and `sweep.search`.
const std::vector<std::string>& distribution_names();

/// Its functions throw ManifestError. The axes that they give have no `stride.repeats` yet.
struct AxisReader {
  const Flattener& flattener;
  const PathResolver& paths;

  /// Whether `node` holds keys nested in the one that it is the value of, and is no axis itself.
  static bool nests_keys(const Node& node, bool is_random);

  /// A list, a range or a glob, in the part of the sweep named `section`.
  Axis read_values(const KeyPath& path, const NodePtr& node, std::string_view section) const;
  Axis read_distribution(const KeyPath& path, const Node& node, int64_t seed, size_t samples) const;
  /// Adds the key to the search's space. The axis gives its value in `search.current`, so the
  /// search must stay where it is.
  Axis read_searched(const KeyPath& path, const Node& node, SearchSpec& search) const;
  /// Stands in for an axis whose error has been reported.
  Axis invalid(const KeyPath& path, Place place) const;

  Axis listing(const KeyPath& path, const std::vector<NodePtr>& values) const;
  Axis series(const KeyPath& path, Place place, Series numbers) const;
};

}  // namespace packrun::manifest
