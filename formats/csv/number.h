// Numbers as spreadsheets write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace packrun::formats::csv {

/// What a cell is worth with each decimal mark. Neither is set for text, only one for "1,5" or
/// "1,234.5", and the two differ for "1,234".
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;
};

/// Knows thousands separators, percentages, currency signs, negatives in brackets, TRUE and FALSE.
/// A reading is always finite.
Readings read_number(std::string_view cell);

/// Whether the cell is how some program writes a value that is missing or not finite: NA, inf.
bool marks_missing_value(std::string_view cell);

/// The same, but for infinities.
bool is_missing_number(std::string_view cell);

/// Whether pandas reads the cell as missing.
bool is_missing_text(std::string_view cell);

/// The cell, but "3" for "3.0", which is how pandas writes codes once one of them is missing.
std::string category_of(std::string_view cell);

}  // namespace packrun::formats::csv
