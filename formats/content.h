#pragma once

#include <span>
#include <string_view>

#include "formats/bytes.h"

namespace packrun::formats {

/// The bytes by which a kind of file is known, and what a message says of it.
struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view remedy;
  bool is_document = false;
};

/// The first that matches, or null.
const Signature* find_signature(std::span<const Signature> known, std::string_view file);

/// Whether it is an archive or another known container, or stands for a file that was not fetched.
bool is_packed_or_pointer(const Bytes& file);

/// Throws a FormatError saying that `file` is not `expected` ("an idx file"). If it is something
/// that people often have in its place, the message says what, and what to do.
[[noreturn]] void throw_wrong_content(const Bytes& file, std::string_view expected);

}  // namespace packrun::formats
