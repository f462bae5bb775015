// The one place where bytes become text.
#pragma once

#include <string>
#include <string_view>

#include "formats/bytes.h"

namespace packrun::formats {

/// What to do about a fault in a dataset's text.
inline constexpr std::string_view kRemedyForEncoding =
    "save it as UTF-8, or set the dataset's 'encoding' to the one that it has, such as "
    "windows-1252 (Western Europe), windows-1250 (Central Europe) or utf-16le";

struct DecodedText {
  Bytes utf8;         ///< with no byte-order mark; up to the fault, if there is one
  std::string fault;  ///< empty, or what is wrong with the last line: "is not valid UTF-8"

  /// The number of that line, from 1.
  size_t last_line() const;
};

/// `bytes` are in the encoding of their byte-order mark, else in `encoding`, else in UTF-8, which
/// is checked and not copied. Throws FormatError for an encoding that iconv does not know.
DecodedText to_utf8(const Bytes& bytes, const std::string& encoding = "");

/// The result may be a view of `bytes`.
DecodedText to_utf8(std::string_view bytes, const std::string& encoding = "");

}  // namespace packrun::formats
