// Text of variable length in an HDF5 file, which lies in "global heaps" apart from its dataset. The
// library trusts the sizes in a heap, so one damaged byte makes it crash, loop for ever or allocate
// gigabytes; and it is slow. This follows a dataset's references with checks.
#pragma once

#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

class Hdf5Heap {
 public:
  /// `file` starts where addresses count from. A file chooses the sizes of its numbers.
  Hdf5Heap(Bytes file, size_t address_bytes, size_t length_bytes)
      : file_(std::move(file)), address_bytes_(address_bytes), length_bytes_(length_bytes) {}

  size_t reference_bytes() const { return 2 * sizeof(uint32_t) + address_bytes_; }

  /// Valid as long as this object. Throws FormatError.
  std::string_view text(std::string_view reference);

 private:
  using Objects = std::vector<std::string_view>;  ///< by number

  Objects read_heap(size_t address) const;

  Bytes file_;
  size_t address_bytes_;
  size_t length_bytes_;
  std::unordered_map<size_t, Objects> heaps_;
};

}  // namespace packrun::formats
