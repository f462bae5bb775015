// Names that differ in their bytes, and that a person takes for one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

/// Equal for UTF-8 texts that differ only in the kind or number of spaces between words, in spaces
/// at the ends, or in invisible marks.
std::string canonical_spelling(std::string_view text);

/// The same, in lower case.
std::string caseless_spelling(std::string_view text);

/// Equal for the spellings of one name, and almost never for two names. It is not to be stored.
int64_t number_of_group(std::string_view name, bool ignore_case);

/// Throws FormatError if two of them may be one name in two Unicode normal forms.
void refuse_two_forms(const std::vector<std::string>& names);

struct JoinedNames {
  std::vector<std::string> names;  ///< for each name given, the one that stands for it
  bool has_joined = false;
};

/// Names of one canonical spelling become the shortest of them. With `ignore_case`, all become
/// their caseless spelling. If that is not set, throws FormatError for names that differ only in
/// case. It also calls refuse_two_forms().
JoinedNames join_spellings(const std::vector<std::string>& names, std::optional<bool> ignore_case);

}  // namespace packrun::formats
