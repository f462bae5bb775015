#include "formats/arrays/idx.h"

#include <optional>

#include "formats/archive/inflate.h"
#include "formats/content.h"

namespace packrun::formats {
namespace {

constexpr size_t kMagicBytes = 4;  // two zeros, the type, and the number of axes
constexpr size_t kMaxIdxHeaderBytes = kMagicBytes + 255 * sizeof(uint32_t);

std::optional<ElementType> type_in(std::string_view header) {
  if (header.size() < kMagicBytes || header[0] != 0 || header[1] != 0) {
    return std::nullopt;
  }
  switch (header[2]) {
    case 0x08:
      return ElementType::uint8;
    case 0x09:
      return ElementType::int8;
    case 0x0b:
      return ElementType::int16;
    case 0x0c:
      return ElementType::int32;
    case 0x0d:
      return ElementType::float32;
    case 0x0e:
      return ElementType::float64;
    default:
      return std::nullopt;
  }
}

}  // namespace

StoredArray parse_idx(const Bytes& file) {
  const Bytes header = content_of(file, kMaxIdxHeaderBytes);
  const std::optional<ElementType> type = type_in(header.text());
  if (!type) {
    throw_wrong_content(header, "an idx file");
  }
  ByteReader reader(header.text(), kMagicBytes - 1);
  StoredArray array{.type = *type, .big_endian = true};
  array.shape.resize(reader.read<uint8_t>());
  for (int64_t& size : array.shape) {
    size = __builtin_bswap32(reader.read<uint32_t>());
  }
  attach_data(array, file, reader.position());
  return array;
}

}  // namespace packrun::formats
