// Figures and tables as people read them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace packrun {

/// Such as "45.2 us" or "1.20 s".
std::string time_text(double seconds);

/// Such as "20 KiB" or "1.5 GiB".
std::string bytes_text(double bytes);

/// Such as "94%" or "0.4%".
std::string percent_text(double share);

/// Such as "1.85x", or "-" for NaN.
std::string gain_text(double gain);

/// Such as "12,500" or "3.2".
std::string rate_text(double rate);

using Row = std::vector<std::string>;

/// Indented lines of printable text. `alignment` has '<' or '>' for each column.
std::string table_text(std::string_view alignment, const std::vector<Row>& rows);

/// Printable lines of about 100 columns, of which the first starts with `lead` and the rest line up
/// with it.
std::string paragraph(std::string_view lead, std::string_view text);

}  // namespace packrun
