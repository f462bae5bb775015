#pragma once

#include <optional>
#include <string_view>

namespace packrun::formats {

/// How to mend a time that cannot be read.
inline constexpr std::string_view kRemedyForTime =
    "write it as a number, or as in 2024-03-12 or 2024-03-12T14:30:00";

/// The seconds since 1970 of a date that has one reading: 2024-03-12, 2024/3/12, 12.03.2024 or
/// 2024-03. A time of day and a zone may follow; without a zone it is UTC.
std::optional<double> parse_time(std::string_view text);

}  // namespace packrun::formats
