// Files that a manifest names.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/value.h"
#include "runner/manifest/yaml/frozen.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

/// Makes paths absolute: from the manifest's folder, or for the command line the current one.
/// Its functions throw ManifestError.
class PathResolver {
 public:
  /// Variables and globs are taken from `lookups`, and added to it if they are not there.
  /// `setup` is the manifest's script.
  PathResolver(const std::filesystem::path& manifest, Lookups& lookups,
               Purpose purpose = Purpose::run, std::string setup = "");

  Lookups& lookups() const { return *lookups_; }
  Purpose purpose() const { return purpose_; }

  /// Replaces each ${VAR}, which must not be unset or empty. One that gets its value only in the
  /// run is not added to the lookups, and stays as it is while it has none.
  std::string expand_variables(std::string_view text, Place place) const;

  /// Whether the path has such a variable.
  bool has_late_variable(std::string_view written) const;

  /// For a path that does not exist: whether the run may yet make it. If so, it is noted.
  bool awaits(std::string_view written, const std::filesystem::path& resolved) const;
  /// The first such path, as written. Empty if there is none.
  const std::string& first_awaited() const { return first_awaited_; }

  /// Expands ~ and ${VAR}. The file need not exist.
  std::filesystem::path resolve(std::string_view written, Place place) const;

  /// The file or folder that the scalar `node`, the value of `key`, names. It must be readable.
  Path existing(const Node& node, std::string_view key) const;

 private:
  std::string advice_on_missing(const Node& node, const std::filesystem::path& resolved) const;

  bool is_late(const std::string& variable) const;

  std::filesystem::path folder_;
  Lookups* lookups_;
  Purpose purpose_;
  std::string setup_;
  mutable std::string first_awaited_;
  /// A search for a near name reads a whole folder: too slow for each of thousands of errors.
  mutable int searches_left_ = 50;
};

/// A near name for the first part of `path` that does not exist, or nothing.
std::string suggest_file(const std::filesystem::path& path);

/// The names in a folder, sorted. None if it cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// The matches of the scalar `pattern`, in natural order. Each is written as the pattern was, with
/// only its wildcards filled in. Throws ManifestError if there is none.
std::vector<Path> match_files(const Node& pattern, const PathResolver& paths);

}  // namespace packrun::manifest
