#pragma once

#include <string>
#include <string_view>

#include "formats/bytes.h"

namespace packrun::formats::csv {

/// The text of a file, as to_utf8() gives it. It may be a view of `bytes`. Throws FormatError.
Bytes decode(std::string_view bytes, const std::string& encoding);

}  // namespace packrun::formats::csv
