#include "formats/arrays/tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "formats/archive/inflate.h"
#include "formats/arrays/npy.h"
#include "formats/content.h"
#include "formats/mapped_file.h"
#include "formats/text/unicode.h"

namespace packrun::formats {
namespace {

// Ids wider than a byte have a zero byte long before this.
constexpr size_t kSniffedBytes = size_t{64} << 10U;

/// Lower case, and without ".gz".
std::string plain_file_name(std::string_view name) {
  std::string plain(name);
  std::ranges::transform(plain, plain.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return plain.ends_with(".gz") ? plain.substr(0, plain.size() - 3) : plain;
}

bool is_signed_integer(ElementType type) {
  using enum ElementType;
  return type == int8 || type == int16 || type == int32 || type == int64;
}

bool is_unsigned_integer(ElementType type) {
  using enum ElementType;
  return type == uint8 || type == uint16 || type == uint32 || type == uint64;
}

StoredArray npy_ids(const Bytes& content) {
  StoredArray array = parse_npy(content);
  if (array.text_length > 0 ||
      !(is_signed_integer(array.type) || is_unsigned_integer(array.type))) {
    throw FormatError(array.text_length > 0
                          ? "it holds strings, not ids: save the text itself as a text file"
                          : "its numbers are not integers: save ids with .astype('int32')");
  }
  const auto count = static_cast<int64_t>(array.data.size / array.element_bytes());
  if (std::ranges::max(array.shape) != count) {
    throw FormatError(fmt::format(
        "it has the shape {}, but tokens are one run of ids: join its rows with .reshape(-1), or "
        "give rows of inputs and of targets to the dataset 'npy'",
        shape_text(array.shape)));
  }
  array.shape = {count};
  array.fortran_order = false;
  return array;
}

StoredArray raw_ids(const Bytes& content, ElementType type) {
  const size_t width = element_size(type);
  if (content.size % width != 0) {
    throw FormatError(fmt::format(
        "its {} bytes are not a whole number of {}-byte ids: it is cut short, or 'dtype' is wrong",
        content.size, width));
  }
  return {.type = type, .shape = {static_cast<int64_t>(content.size / width)}, .data = content};
}

Bytes text_bytes(const Bytes& content, const std::string& name, const std::string& encoding) {
  constexpr std::string_view kStateType =
      "for raw ids, state their 'dtype' (nanoGPT writes uint16); for plain bytes, 'dtype: uint8'";
  if (name.ends_with(".bin")) {
    throw FormatError(fmt::format("a .bin file does not say what it holds: {}", kStateType));
  }
  const DecodedText decoded = to_utf8(content, encoding);
  // A .txt file may have a stray zero byte. UTF-16 that lacks its mark has many.
  const std::string_view start = decoded.utf8.text().substr(0, kSniffedBytes);
  const auto zeros = static_cast<size_t>(std::ranges::count(start, '\0'));
  if (zeros > (name.ends_with(".txt") ? start.size() / 4 : 0)) {
    throw FormatError(fmt::format(
        "it has zero bytes, so it is not text in UTF-8: for other text, state its 'encoding'; {}",
        kStateType));
  }
  if (!decoded.fault.empty()) {
    throw FormatError(fmt::format("line {} {}: {}; {}", decoded.last_line(), decoded.fault,
                                  kRemedyForEncoding, kStateType));
  }
  return decoded.utf8;
}

template <typename Unsigned>
TokenPlace scan_ids(const StoredArray& array) {
  constexpr int64_t kIdsPerRelease = kReleasePagesEvery / sizeof(Unsigned);
  const bool is_signed = is_signed_integer(array.type);
  TokenPlace largest;
  for (int64_t position = 0; position < array.shape.front(); ++position) {
    std::array<std::byte, sizeof(Unsigned)> stored;
    std::copy_n(array.data.data + position * sizeof(Unsigned), sizeof(Unsigned), stored.begin());
    if (array.big_endian) {
      std::ranges::reverse(stored);
    }
    if (const auto id = std::bit_cast<Unsigned>(stored); id > largest.id) {
      if (const auto value = static_cast<std::make_signed_t<Unsigned>>(id);
          is_signed && value < 0) {
        throw FormatError(fmt::format("it holds {} at position {}, but ids count from 0",
                                      int64_t{value}, position));
      }
      largest = {id, position};
    }
    if ((position + 1) % kIdsPerRelease == 0) {
      release_pages(array.data);
    }
  }
  return largest;
}

}  // namespace

TokenFile parse_tokens(const Bytes& file, std::string_view name,
                       std::optional<ElementType> raw_type, const std::string& encoding) {
  // With the third byte, since the first two are also an ordinary id.
  const Bytes content = file.text().starts_with("\x1f\x8b\x08")
                            ? content_of(file, std::numeric_limits<size_t>::max())
                            : file;
  const std::string plain_name = plain_file_name(name);
  if (is_npy(content) || plain_name.ends_with(".npy")) {
    return {npy_ids(content)};
  }
  if (content.size == 0 || is_packed_or_pointer(content)) {
    throw_wrong_content(content, "text, a .npy file or raw ids");
  }
  if (raw_type) {
    return {raw_ids(content, *raw_type)};
  }
  return {raw_ids(text_bytes(content, plain_name, encoding), ElementType::uint8), /*is_text=*/true};
}

TokenPlace largest_token(const TokenFile& tokens) {
  constexpr std::array kScanners{scan_ids<uint8_t>, scan_ids<uint16_t>, scan_ids<uint32_t>,
                                 scan_ids<uint64_t>};
  return kScanners.at(std::countr_zero(tokens.ids.element_bytes()))(tokens.ids);
}

StoredArray token_windows(const TokenFile& tokens, int64_t context, int64_t shift) {
  StoredArray windows = tokens.ids;
  windows.shape = {(tokens.count() - 1) / context, context};
  const size_t width = windows.element_bytes();
  windows.data = tokens.ids.data.slice(shift * width, byte_count(windows.shape, width));
  return windows;
}

}  // namespace packrun::formats
