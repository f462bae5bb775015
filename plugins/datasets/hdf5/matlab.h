// Arrays in MATLAB's v7.3 files, which are HDF5 files with the axes in reverse.
#pragma once

#include <span>
#include <string>

#include "formats/hdf5/library.h"

namespace packrun::hdf5 {

/// Such as "double" or "logical"; empty unless MATLAB saved the dataset. Throws FormatError for one
/// whose numbers stand for something else, such as text or a categorical array.
std::string matlab_class(const Handle& dataset);

/// Copies an array of these `sizes` so that its axis `order[i]` becomes axis i.
void permute_axes(const std::byte* input, const Sizes& sizes, std::span<const size_t> order,
                  size_t element_bytes, std::byte* output);

}  // namespace packrun::hdf5
