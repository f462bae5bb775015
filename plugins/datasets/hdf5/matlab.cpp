#include "plugins/datasets/hdf5/matlab.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "formats/bytes.h"

namespace packrun::hdf5 {

std::string matlab_class(const Handle& dataset) {
  constexpr const char* kAttribute = "MATLAB_class";
  if (H5Aexists(*dataset, kAttribute) <= 0) {
    return "";
  }
  const Handle attribute(H5Aopen(*dataset, kAttribute, H5P_DEFAULT));
  const Handle type(H5Aget_type(*attribute));
  if (H5Tget_class(*type) != H5T_STRING ||
      H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute))) != 1) {
    throw formats::FormatError("its attribute MATLAB_class is not a name");
  }
  std::string name(H5Tget_size(*type), '\0');
  if (H5Tis_variable_str(*type) > 0) {
    char* text = nullptr;
    check(H5Aread(*attribute, *type, static_cast<void*>(&text)));
    name = text != nullptr ? text : "";
    H5free_memory(text);
  } else {
    check(H5Aread(*attribute, *type, name.data()));
    name.resize(std::min(name.find('\0'), name.size()));
  }
  if (H5Aexists(*dataset, "MATLAB_empty") > 0) {
    throw formats::FormatError("it is an empty MATLAB array");
  }
  constexpr auto kNumbers =
      std::to_array<std::string_view>({"double", "single", "logical", "int8", "int16", "int32",
                                       "int64", "uint8", "uint16", "uint32", "uint64"});
  if (std::ranges::count(kNumbers, name) == 0) {
    throw formats::FormatError("it has the MATLAB class " + formats::quoted_text(name) +
                               ": save an array of numbers, with classes counted from 0");
  }
  return name;
}

void permute_axes(const std::byte* input, const Sizes& sizes, std::span<const size_t> order,
                  size_t element_bytes, std::byte* output) {
  Sizes strides(sizes.size());
  size_t bytes = element_bytes;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = bytes;
    bytes *= sizes[axis];
  }
  Sizes index(sizes.size());
  size_t offset = 0;
  for (size_t done = 0; done < bytes; done += element_bytes) {
    std::memcpy(output + done, input + offset, element_bytes);
    for (size_t place = order.size(); place-- > 0;) {
      const size_t axis = order[place];
      offset += strides[axis];
      if (++index[axis] < sizes[axis]) {
        break;
      }
      offset -= strides[axis] * sizes[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace packrun::hdf5
