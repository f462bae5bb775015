#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace packrun {

/// The candidate that `word` is most likely a misspelling of, if any is close. Case is ignored.
std::optional<std::string> nearest_word(std::string_view word,
                                        const std::vector<std::string>& candidates);

/// Orders runs of digits by their value, so that "epoch2" comes before "epoch10". Only equal texts
/// are equivalent.
bool natural_less(std::string_view left, std::string_view right);

/// Replaces NUL, and each byte that is not part of well-formed UTF-8, with U+FFFD.
std::string repaired_text(std::string_view text);

/// Without their line feeds. A last line feed starts no line.
std::vector<std::string_view> lines_of(std::string_view text);

/// With `to` in place of each `from`, which must not be empty.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace packrun
