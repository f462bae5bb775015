#include "formats/bytes.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "formats/utf8.h"

namespace packrun::formats {
namespace {

void require_inside(size_t size, size_t offset, size_t count) {
  if (offset > size || count > size - offset) {
    throw FormatError(fmt::format(
        "it is cut short or damaged: {} bytes are expected at offset {}, but it ends at {}", count,
        offset, size));
  }
}

/// The length of the printable UTF-8 character that `text` starts with, or 0.
size_t printable_length(std::string_view text) {
  const auto [code, length] = first_character(text);
  const bool is_control = code < ' ' || (code > '~' && code < 0xa0);
  return is_control ? 0 : length;
}

}  // namespace

std::string quoted_text(std::string_view text, size_t most_bytes) {
  std::string shown = "'";
  while (!text.empty() && shown.size() < most_bytes) {
    const size_t length = printable_length(text);
    if (length == 0) {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    }
    shown += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown + (text.empty() ? "'" : "...'");
}

Bytes Bytes::slice(size_t offset, size_t count) const {
  require_inside(size, offset, count);
  return {data + offset, count, owner, is_mapped};
}

Bytes Bytes::from(size_t offset) const {
  return slice(offset, size - std::min(offset, size));
}

Bytes copy_bytes(std::string_view text) {
  const auto copy = std::make_shared<std::vector<char>>(text.begin(), text.end());
  return {reinterpret_cast<const std::byte*>(copy->data()), copy->size(), copy};
}

Bytes aligned(const Bytes& bytes, size_t alignment) {
  return reinterpret_cast<uintptr_t>(bytes.data) % alignment == 0 ? bytes
                                                                  : copy_bytes(bytes.text());
}

std::string_view ByteReader::take(size_t count) {
  require_inside(bytes_.size(), position_, count);
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

std::string_view ByteReader::take_line() {
  const size_t end = std::min(bytes_.find('\n', position_), bytes_.size());
  const std::string_view line = take(end - position_);
  skip(1);
  return line;
}

}  // namespace packrun::formats
