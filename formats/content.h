#pragma once

#include <string_view>

#include "formats/bytes.h"

namespace packrun::formats {

/// Whether it is an archive or another known container, or stands for a file that was not fetched.
bool is_packed_or_pointer(const Bytes& file);

/// Throws a FormatError saying that `file` is not `expected` ("an idx file"). If it is something
/// that people often have in its place, the message says what, and what to do.
[[noreturn]] void throw_wrong_content(const Bytes& file, std::string_view expected);

}  // namespace packrun::formats
