#include "runner/results/hdf5/hdf5_array.h"

namespace packrun::results::hdf5 {
namespace {

using formats::ElementType;

Handle half_type(size_t exponent_bits) {
  constexpr size_t kSignBit = 15;
  const size_t mantissa_bits = kSignBit - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  check(H5Tset_fields(type.id(), kSignBit, mantissa_bits, exponent_bits, 0, mantissa_bits));
  check(H5Tset_size(type.id(), 2));
  check(H5Tset_ebias(type.id(), (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Handle type_of(ElementType type) {
  switch (type) {
    case ElementType::boolean:
      return boolean_type();
    case ElementType::uint8:
      return Handle(H5Tcopy(H5T_NATIVE_UINT8));
    case ElementType::uint16:
      return Handle(H5Tcopy(H5T_NATIVE_UINT16));
    case ElementType::uint32:
      return Handle(H5Tcopy(H5T_NATIVE_UINT32));
    case ElementType::uint64:
      return Handle(H5Tcopy(H5T_NATIVE_UINT64));
    case ElementType::int8:
      return Handle(H5Tcopy(H5T_NATIVE_INT8));
    case ElementType::int16:
      return Handle(H5Tcopy(H5T_NATIVE_INT16));
    case ElementType::int32:
      return Handle(H5Tcopy(H5T_NATIVE_INT32));
    case ElementType::int64:
      return Handle(H5Tcopy(H5T_NATIVE_INT64));
    case ElementType::float16:
      return half_type(5);
    case ElementType::bfloat16:
      return half_type(8);
    case ElementType::float32:
      return Handle(H5Tcopy(H5T_NATIVE_FLOAT));
    case ElementType::float64:
      return Handle(H5Tcopy(H5T_NATIVE_DOUBLE));
  }
  throw Error("an array has an unknown element type");
}

}  // namespace

void write_array(const Handle& parent, std::string_view name, const formats::Array& array) {
  const Handle type = type_of(array.type);
  Data data{array.data, type.id(), {array.shape.begin(), array.shape.end()}};
  if (array.type == ElementType::float16 || array.type == ElementType::bfloat16) {
    data.stored_type = H5T_NATIVE_FLOAT;
  }
  data.has_checksums = true;
  write_dataset(parent, name, data).close();
}

}  // namespace packrun::results::hdf5
