// A manifest as it was when it was submitted. It gives the same jobs wherever it is put, whatever
// happens to the original, to the environment, or to the folders that its globs searched.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/value.h"

namespace packrun {

/// load_manifest() knows a frozen manifest by this.
inline constexpr std::string_view kFrozenExtension = ".frozen";

/// Why a manifest is read. Before its run, what only a Slurm job or `setup` provides may be
/// missing.
enum class Purpose { run, validation, submission };

/// What reading a manifest found outside it. An entry that is there already is not looked up again.
struct Lookups {
  std::map<std::string, std::string> variables;
  std::map<std::string, std::vector<Path>> matches;  ///< by the glob as it is written
  std::string code;  ///< the folder of the copies that `submit` made of the user's Python modules
};

struct FrozenManifest {
  std::filesystem::path file;  ///< the original, absolute: paths start from its folder
  std::string text;
  Lookups lookups;
};

/// docs/reference/formats.md gives the format.
std::string freeze(const FrozenManifest& manifest);

/// Throws manifest::ManifestError if the file cannot be read, is damaged or is of a later version.
FrozenManifest thaw(const std::filesystem::path& file);

}  // namespace packrun
