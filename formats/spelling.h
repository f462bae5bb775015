// Names that differ in their bytes, and that a person takes for one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

/// Equal for UTF-8 texts that differ only in Unicode normal form, in the kind or number of spaces
/// between words, or in spaces at the ends.
std::string canonical_spelling(std::string_view text);

/// The same, in lower case.
std::string caseless_spelling(std::string_view text);

struct JoinedNames {
  std::vector<std::string> names;  ///< for each name given, the one that stands for it
  bool has_joined = false;
};

/// Names of one canonical spelling become the shortest of them. With `ignore_case`, all become
/// their caseless spelling. If that is not set, throws FormatError for names that differ only in
/// case.
JoinedNames join_spellings(const std::vector<std::string>& names, std::optional<bool> ignore_case);

}  // namespace packrun::formats
