#pragma once

#include "formats/arrays/stored_array.h"

namespace packrun::formats {

/// An array in MNIST's format, which may be gzip. Throws FormatError.
StoredArray parse_idx(const Bytes& file);

}  // namespace packrun::formats
