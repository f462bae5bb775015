#pragma once

#include <optional>
#include <string_view>

namespace packrun::manifest {

/// The seconds in such as "90s", "1h 30m", "2.5 hours", "04:00:00", "1-12:00:00" or "90". "4:00"
/// is nothing, since it is minutes to Slurm and hours to most people.
std::optional<double> parse_duration(std::string_view text);

}  // namespace packrun::manifest
