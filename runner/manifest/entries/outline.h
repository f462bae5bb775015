// A manifest's structure, before any job key is interpreted.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runner/manifest/entries/entry.h"
#include "runner/manifest/keys/sbatch_options.h"

namespace packrun::manifest {

struct Outline {
  std::string name;
  std::filesystem::path output;  ///< empty if it is not given
  std::string policy = "pack";
  bool mps = false;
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

/// The script that the value of `setup` gives. Throws ManifestError.
std::string read_setup(const NodePtr& node);

/// Fills in `outline` from the document and the KEY=VALUE overrides. Throws ManifestError if
/// nothing more can be checked, as when there are too many jobs.
void read_outline(const Node& document, const std::vector<std::string>& overrides,
                  const PathResolver& paths, DiagnosticSink& sink, Outline& outline);

}  // namespace packrun::manifest
