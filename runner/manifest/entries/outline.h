// A manifest's structure, before any job key is interpreted.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/manifest/entries/assignment.h"
#include "runner/manifest/entries/from_best.h"
#include "runner/manifest/entries/links.h"
#include "runner/manifest/entries/sweep.h"
#include "runner/manifest/keys/sbatch_options.h"
#include "runner/manifest/yaml/paths.h"

namespace packrun::manifest {

/// One item of "jobs".
struct Entry {
  std::string name;
  Place place;
  Assignments assignments;
  Sweep sweep;
  std::vector<Link> from;
  std::vector<Link> after;
  std::optional<Best> best;  ///< if `from` is a mapping

  /// Whether it takes a winner's settings, and not its weights.
  bool is_refit() const { return best && !best->mean_over.empty(); }
};

struct Outline {
  std::string name;
  std::filesystem::path output;  ///< empty if it is not given
  std::string policy = "pack";
  std::optional<int64_t> max_failures;
  std::vector<std::filesystem::path> plugin_path;
  SbatchOptions slurm;
  /// False if an error hid some plugins or datasets, so that an unknown name may be right.
  bool names_are_complete = true;

  std::map<std::string, Assignments> datasets;
  Assignments defaults;
  std::vector<Entry> entries;  ///< each behind those that it depends on
  Assignments overrides;

  /// The assignments of one point of an entry, from the layers up to `top`.
  Stack stack(const Entry& entry, size_t point, Layer top = Layer::command_line) const;
};

/// Fills in `outline` from the document and the KEY=VALUE overrides. Throws ManifestError if
/// nothing more can be checked, as when there are too many jobs.
void read_outline(const Node& document, const std::vector<std::string>& overrides,
                  const PathResolver& paths, DiagnosticSink& reporter, Outline& outline);

}  // namespace packrun::manifest
