#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/entries/from_best.h"
#include "runner/manifest/entries/sweep.h"
#include "runner/manifest/yaml/paths.h"

namespace packrun::manifest {

struct Entry;

/// A name under `from` or `after`.
struct Link {
  std::string name;
  Place place;
  /// Those of that name, which all come earlier. None if the link has an error.
  std::vector<const Entry*> entries;
};

/// One item of "jobs".
struct Entry {
  std::string name;
  Place place;
  Assignments assignments;
  Sweep sweep;
  std::vector<Link> from;
  std::vector<Link> after;
  std::optional<Best> best;  ///< if `from` is a mapping that ranks jobs
  bool resumes = false;

  /// Whether it takes a winner's settings, and not its weights.
  bool is_refit() const { return best && !best->mean_over.empty(); }
};

/// Whether an entry may have a key of this name, other than `name`.
bool is_job_key(std::string_view name);

/// The value of "jobs", each entry behind those that it depends on. Throws ManifestError if there
/// are no jobs, or too many.
std::vector<Entry> read_entries(const Node& node, const std::set<std::string>& dataset_names,
                                const PathResolver& paths, DiagnosticSink& sink);

}  // namespace packrun::manifest
