#pragma once

#include <string_view>

namespace packrun::formats {

/// The character at the start of some text.
struct Utf8Character {
  char32_t code = 0;
  size_t bytes = 0;  ///< 0 if the text does not start with well-formed UTF-8
};

/// Does not depend on the locale.
Utf8Character first_character(std::string_view text);

}  // namespace packrun::formats
