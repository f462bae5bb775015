#pragma once

#include <string_view>

#include "formats/arrays/array.h"
#include "runner/results/hdf5/hdf5.h"

namespace packrun::results::hdf5 {

/// The array must be contiguous. Half precision is stored as float32, which every reader knows.
void write_array(const Handle& parent, std::string_view name, const formats::Array& array);

}  // namespace packrun::results::hdf5
