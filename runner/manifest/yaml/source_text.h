// From a manifest as editors save it to text that a YAML parser reads as it looks.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runner/manifest/yaml/diagnostic_sink.h"

namespace packrun::manifest {

/// The file in UTF-8, with no byte-order mark and with "\n" between lines. Only a byte-order
/// mark makes it another encoding. Throws ManifestError.
std::string read_source_text(const std::filesystem::path& file);

/// Outside quotes, turns no-break spaces, and tabs that do not indent, into spaces, and drops
/// characters of no width. Inside them, joins the halves of an escaped emoji. Lines keep their
/// numbers.
std::string with_plain_spaces(std::string_view text);

/// The place of text[offset].
Place place_at(std::string_view text, size_t offset);

}  // namespace packrun::manifest
