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
  PathResolver(const std::filesystem::path& manifest, Lookups& lookups);

  Lookups& lookups() const { return *lookups_; }

  /// Replaces each ${VAR}, which must not be unset or empty.
  std::string expand_variables(std::string_view text, Place place) const;

  /// Expands ~ and ${VAR}. The file need not exist.
  std::filesystem::path resolve(std::string_view written, Place place) const;

  /// The file or folder that the scalar `node`, the value of `key`, names. It must be readable.
  Path existing(const Node& node, std::string_view key) const;

 private:
  std::string advice_on_missing(const Node& node, const std::filesystem::path& resolved) const;

  std::filesystem::path folder_;
  Lookups* lookups_;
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
