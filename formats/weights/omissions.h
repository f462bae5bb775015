// What a weights file that holds only the trained tensors records of the others.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "formats/weights/name_patterns.h"
#include "formats/weights/safetensors.h"

namespace packrun::formats {

/// A file, and how a job loads it.
struct WeightsSource {
  std::filesystem::path path;
  std::string key;
  NamePatterns skipped;
};

struct Omissions {
  uint64_t seed = 0;        ///< that the model was built from
  WeightsSource base = {};  ///< that was then loaded; its path is empty if none was
  /// By the name of each tensor that is left out: the sum of its bits.
  std::map<std::string, int32_t> checksums = {};
};

/// For the file at `path`. It names its base from there too, so that both can be moved together.
Metadata metadata_for(const Omissions& omissions, const std::filesystem::path& path);

/// Nothing if the file records none. Both throw FormatError.
std::optional<Omissions> parse_omissions(const Bytes& file, const std::filesystem::path& path = {});
std::optional<Omissions> read_omissions(const std::filesystem::path& path);

}  // namespace packrun::formats
