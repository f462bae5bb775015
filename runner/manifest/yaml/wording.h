// The pieces that messages are made of.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runner/manifest/yaml/diagnostic_sink.h"

namespace packrun::manifest {

using Names = std::vector<std::string>;

/// In single quotes, on one line, and cut short if it is very long.
std::string in_quotes(std::string_view text);

/// "a, b or c", with `conjunction` before the last.
std::string listed(const Names& names, std::string_view conjunction);

/// "line 3", or "the command line".
std::string describe(Place place);

std::string lower_case(std::string_view text);

std::string did_you_mean(std::string_view name);

/// did_you_mean() of the nearest candidate, or else `fallback`.
std::string suggest(std::string_view text, const Names& candidates, std::string fallback = "");

ManifestError given_twice(std::string_view key, Place first, Place second);

ManifestError too_many_jobs(Place place);

}  // namespace packrun::manifest
