// Reading a node as the type that its key declares.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runner/job/job_keys.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/yaml.h"

namespace packrun::manifest {

// These throw ManifestError.

/// "null" gives none, for a key that needs no value. An interval that is a bare number stays an
/// integer, since its unit depends on the job.
Value read_value(const Node& node, const JobKey& key, const PathResolver& paths);

/// A scalar that is not empty.
const std::string& read_text(const Node& node, std::string_view key);

/// Decimal, as in 010, 20_000 and 3e4. Nothing if the text is not a whole number that fits.
std::optional<int64_t> parse_integer(std::string_view text);

/// Nothing if the text is not a finite number.
std::optional<double> parse_real(std::string_view text);

/// The seconds in such as "90s", "1h 30m" or "04:00:00". Nothing if it is no duration.
std::optional<double> parse_seconds(std::string_view text);

/// Also yes, no, on and off, in any case.
std::optional<bool> parse_boolean(std::string_view text);

/// "1 step", "2 epochs".
std::string interval_text(int64_t count, bool in_steps);

/// What a key accepts: "a whole number of at least 1".
std::string describe(const JobKey& key);

}  // namespace packrun::manifest
