#include "formats/arrays/array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace packrun::formats {
namespace {

bool fits_in(int64_t capacity, const std::vector<int64_t>& shape,
             const std::vector<int64_t>& strides, int64_t offset) {
  int64_t last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return last < capacity;
}

}  // namespace

size_t element_size(ElementType type) {
  switch (type) {
    case ElementType::boolean:
    case ElementType::uint8:
    case ElementType::int8:
      return 1;
    case ElementType::uint16:
    case ElementType::int16:
    case ElementType::float16:
    case ElementType::bfloat16:
      return 2;
    case ElementType::uint32:
    case ElementType::int32:
    case ElementType::float32:
      return 4;
    case ElementType::uint64:
    case ElementType::int64:
    case ElementType::float64:
    case ElementType::complex64:
      return 8;
  }
  return 0;
}

std::vector<int64_t> contiguous_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

size_t byte_count(const std::vector<int64_t>& shape, size_t element_bytes) {
  if (shape.size() > kMaxAxes) {
    throw FormatError(fmt::format("no array has {} axes", shape.size()));
  }
  // Sizes of 0 are left out of the product, so that the strides of an empty array fit too.
  auto product = static_cast<int64_t>(element_bytes);
  bool is_empty = false;
  for (const int64_t size : shape) {
    is_empty = is_empty || size == 0;
    if (size < 0 || __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) {
      throw FormatError(fmt::format("no array has the shape {}", shape_text(shape)));
    }
  }
  return is_empty ? 0 : static_cast<size_t>(product);
}

Array view_array(const Bytes& storage, ElementType type, std::vector<int64_t> shape,
                 std::vector<int64_t> strides, int64_t offset) {
  const size_t width = element_size(type);
  if (byte_count(shape, width) == 0) {
    strides = contiguous_strides(shape);
    return {type, std::move(shape), std::move(strides), nullptr, nullptr};
  }
  const auto capacity = static_cast<int64_t>(storage.size / width);
  if (strides.size() != shape.size() || offset < 0 ||
      std::any_of(strides.begin(), strides.end(), [](int64_t stride) { return stride < 0; }) ||
      !fits_in(capacity, shape, strides, offset)) {
    throw FormatError(
        fmt::format("shape {} with strides {} and offset {} does not fit in its {} elements",
                    shape_text(shape), shape_text(strides), offset, capacity));
  }
  Bytes data = aligned(storage.from(static_cast<size_t>(offset) * width), width);
  return {type, std::move(shape), std::move(strides), data.data, std::move(data.owner)};
}

std::string shape_text(const std::vector<int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace packrun::formats
