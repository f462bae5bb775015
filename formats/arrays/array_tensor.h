// Between Array and at::Tensor. The one header here that needs LibTorch.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <array>
#include <utility>

#include "formats/arrays/array.h"

namespace packrun::formats {

inline constexpr std::array<std::pair<ElementType, at::ScalarType>, 14> kScalarTypes{{
    {ElementType::boolean, at::kBool},
    {ElementType::uint8, at::kByte},
    {ElementType::uint16, at::kUInt16},
    {ElementType::uint32, at::kUInt32},
    {ElementType::uint64, at::kUInt64},
    {ElementType::int8, at::kChar},
    {ElementType::int16, at::kShort},
    {ElementType::int32, at::kInt},
    {ElementType::int64, at::kLong},
    {ElementType::float16, at::kHalf},
    {ElementType::bfloat16, at::kBFloat16},
    {ElementType::float32, at::kFloat},
    {ElementType::float64, at::kDouble},
    {ElementType::complex64, at::kComplexFloat},
}};

/// Shares the array's memory, which may be a read-only mapping: never write to the tensor.
inline at::Tensor to_tensor(const Array& array) {
  for (const auto& [element_type, scalar_type] : kScalarTypes) {
    if (element_type == array.type) {
      return at::from_blob(
          const_cast<std::byte*>(array.data), array.shape, array.strides,
          [owner = array.owner](void* /*data*/) {}, at::TensorOptions(scalar_type));
    }
  }
  throw std::logic_error("an element type is missing from kScalarTypes");
}

/// A contiguous array, which shares the memory of a contiguous CPU tensor.
inline Array to_array(const at::Tensor& tensor) {
  const auto owner =
      std::make_shared<at::Tensor>(tensor.detach().cpu().resolve_conj().contiguous());
  for (const auto& [element_type, scalar_type] : kScalarTypes) {
    if (scalar_type == tensor.scalar_type()) {
      return {element_type, owner->sizes().vec(), contiguous_strides(owner->sizes().vec()),
              static_cast<const std::byte*>(owner->const_data_ptr()), owner};
    }
  }
  throw FormatError(c10::str("a tensor of type ", tensor.scalar_type(), " cannot be saved"));
}

}  // namespace packrun::formats
