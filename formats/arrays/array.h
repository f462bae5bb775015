#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

enum class ElementType {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,  ///< only in weights
};

size_t element_size(ElementType type);

/// What one format calls the types that it has.
template <size_t Count>
using TypeNames = std::array<std::pair<std::string_view, ElementType>, Count>;

template <size_t Count>
std::optional<ElementType> find_type(const TypeNames<Count>& types, std::string_view name) {
  for (const auto& [known, type] : types) {
    if (known == name) {
      return type;
    }
  }
  return std::nullopt;
}

/// As find_type(), but throws FormatError for a name that is not there.
template <size_t Count>
ElementType tensor_type(const TypeNames<Count>& types, std::string_view name) {
  if (const std::optional<ElementType> type = find_type(types, name)) {
    return *type;
  }
  throw FormatError("its type " + quoted_text(name) + " is not supported: convert it to float32");
}

inline constexpr size_t kMaxAxes = 64;  // as in NumPy

/// A view of numbers in this machine's byte order. Every element that its shape and strides reach
/// lies inside memory that `owner` keeps alive, and `data` is aligned for its type.
struct Array {
  ElementType type = ElementType::float32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< in elements
  const std::byte* data = nullptr;
  std::shared_ptr<const void> owner;
};

struct NamedArray {
  std::string name;
  Array array;
};

std::vector<int64_t> contiguous_strides(const std::vector<int64_t>& shape);

/// The bytes that a contiguous array takes. Throws FormatError for a shape that no array has: a
/// negative size, a product that overflows, or too many axes.
size_t byte_count(const std::vector<int64_t>& shape, size_t element_bytes);

/// The array that starts `offset` elements into `storage`. Throws FormatError unless all of it
/// lies inside. Nothing is read, unless `storage` is misaligned and must be copied.
Array view_array(const Bytes& storage, ElementType type, std::vector<int64_t> shape,
                 std::vector<int64_t> strides, int64_t offset = 0);

/// Such as "[3, 224, 224]".
std::string shape_text(const std::vector<int64_t>& shape);

}  // namespace packrun::formats
