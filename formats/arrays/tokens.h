// Files of tokens for a language model. These throw FormatError.
#pragma once

#include <optional>
#include <string_view>

#include "formats/arrays/stored_array.h"

namespace packrun::formats {

inline constexpr TypeNames<5> kRawTokenTypes{{
    {"uint8", ElementType::uint8},
    {"uint16", ElementType::uint16},
    {"uint32", ElementType::uint32},
    {"int32", ElementType::int32},
    {"int64", ElementType::int64},
}};

struct TokenFile {
  StoredArray ids;  ///< integers, on one axis
  bool is_text = false;

  int64_t count() const { return ids.shape.front(); }
};

/// A .npy file, else little-endian ids if there is a `raw_type`, else text; each may be gzip.
/// Text is what to_utf8() makes of it. The file's `name` helps to tell text from ids whose type
/// was not given.
TokenFile parse_tokens(const Bytes& file, std::string_view name,
                       std::optional<ElementType> raw_type, const std::string& encoding = "");

struct TokenPlace {
  uint64_t id = 0;
  int64_t position = 0;
};

/// Throws for a negative id.
TokenPlace largest_token(const TokenFile& tokens);

/// Rows of `context` ids, as many as are followed by one more. They start `shift` ids in: 0 for
/// inputs, and 1 for targets. There must be more ids than `context`.
StoredArray token_windows(const TokenFile& tokens, int64_t context, int64_t shift);

}  // namespace packrun::formats
