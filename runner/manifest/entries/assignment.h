// Whatever sets a job's keys is flattened to assignments of one dotted key each.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <map>
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// Where an assignment was written.
enum class Layer : uint8_t { datasets, defaults, job, sweep, command_line };

/// A dotted key, and where each of the nested keys that make it up was written.
struct KeyPath {
  struct Step {
    size_t length;  ///< of the dotted key as far as this one
    Place place;
    bool is_quoted = false;
  };

  std::string dotted;
  std::vector<Step> steps;

  KeyPath child(std::string_view key, Place place) const;
  /// Where the key that completes the first `length` characters was written.
  Place place_of(size_t length) const;
};

/// Which value of an axis each point of a sweep takes.
struct Stride {
  size_t count = 1;    ///< of values
  size_t repeats = 1;  ///< consecutive points with the same value

  size_t index_at(size_t point) const { return point / repeats % count; }
};

/// The numbers of a range or of a distribution, which are never stored.
struct Series {
  std::function<std::string(size_t index)> text_at;
  Stride stride;
};

struct Assignment {
  KeyPath path;
  NodePtr value;  ///< a mapping only if it is empty
  Layer layer = Layer::job;
  bool merged = false;  ///< it came through "<<", so its layer's own keys win over it
  /// Set for the parts of a "dataset:" that names an entry or a plugin, and the same for those
  /// that name the same one.
  std::string dataset_definition;
  std::optional<Series> series;  ///< if set, it takes the place of `value`
  /// What the mappings around it name, by the lengths of their keys: "MODULE:NAME", or the empty
  /// text for a plugin, an optimizer or a schedule of packrun's.
  std::map<size_t, std::string> owners;
  bool is_implied = false;  ///< the `plugin: python` that goes with a `python`

  const std::string& key() const { return path.dotted; }
  /// Whether the last part of the key was implied, as in "model: mlp".
  bool is_shorthand() const { return path.steps.back().length < key().size(); }
};

using Assignments = std::vector<Assignment>;

/// The assignments of one job, from the weakest to the strongest.
using Stack = std::vector<const Assignment*>;

/// Flattens what is written in one layer, and spells out shorthands such as "model: mlp".
class Flattener {
 public:
  Flattener(Layer layer, const std::set<std::string>& dataset_names)
      : layer_(layer), dataset_names_(dataset_names) {}

  Assignments flatten(const KeyPath& path, const NodePtr& value) const;

 private:
  void add(Assignment assignment, Assignments& assignments) const;

  Layer layer_;
  const std::set<std::string>& dataset_names_;
};

/// Whether the mapping names a Python object, or has a split that does.
bool defines_python_dataset(const Node& mapping);

/// Keys that start with "x-" are the user's own.
inline bool is_free_key(std::string_view key) {
  return key.starts_with("x-");
}

/// The strongest assignment of `key`, or null.
const Assignment* find_assignment(const Stack& stack, std::string_view key);

/// Where `key` got its value. For a key that was not written, the nearest place above it.
std::optional<Place> locate(const Stack& stack, std::string_view key);

/// Whether it was written for many jobs at once, so that what a child inherits wins over it.
bool yields_to_parent(const Assignment& assignment);

/// Whether it names a model or weights, and is meant for the jobs that have no parent.
bool is_replaced_by_parent(const Assignment& assignment);

}  // namespace packrun::manifest
