#include "formats/arrays/idx.h"

#include <optional>

#include "formats/archive/inflate.h"
#include "formats/content.h"

namespace packrun::formats {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMagicBytes = 4;  // two zeros, the type, and the number of axes
constexpr size_t kMaxIdxHeaderBytes = kMagicBytes + 255 * sizeof(uint32_t);

// Each with the two zeros before it.
constexpr TypeNames<6> kIdxTypes{{
    {"\0\0\x08"sv, ElementType::uint8},
    {"\0\0\x09"sv, ElementType::int8},
    {"\0\0\x0b"sv, ElementType::int16},
    {"\0\0\x0c"sv, ElementType::int32},
    {"\0\0\x0d"sv, ElementType::float32},
    {"\0\0\x0e"sv, ElementType::float64},
}};

}  // namespace

StoredArray parse_idx(const Bytes& file) {
  const Bytes header = content_of(file, kMaxIdxHeaderBytes);
  const std::optional<ElementType> type = find_type(kIdxTypes, header.text().substr(0, 3));
  if (!type || header.size < kMagicBytes) {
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
