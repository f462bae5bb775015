// A manifest as it was when it was submitted. It gives the same jobs wherever it is put, whatever
// happens to the original, to the environment, or to the folders that its globs searched.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runner/manifest/yaml/lookups.h"

namespace packrun {

/// load_manifest() knows a frozen manifest by this.
inline constexpr std::string_view kFrozenExtension = ".frozen";

struct FrozenManifest {
  std::filesystem::path file;  ///< the original, absolute: paths start from its folder
  std::string text;
  Lookups lookups;
};

/// docs/slurm.md gives the format.
std::string freeze(const FrozenManifest& manifest);

/// Throws manifest::ManifestError if the file cannot be read, is damaged or is of a later version.
FrozenManifest thaw(const std::filesystem::path& file);

}  // namespace packrun
