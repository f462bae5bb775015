#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/hdf5/library.h"

namespace packrun::hdf5 {

/// A dataset's text of variable length, which lies apart from it in "global heaps". The library
/// trusts the sizes there, so one damaged byte makes it crash, loop for ever, allocate gigabytes or
/// return other text; and it is much slower. This follows the references with checks.
class Texts {
 public:
  /// Reads the references. Throws FormatError unless there are `count`.
  Texts(const Handle& dataset, size_t count);

  /// As it is stored, and valid as long as this object. Throws FormatError.
  std::string_view at(size_t index);

 private:
  using Objects = std::vector<std::string_view>;  ///< by number

  size_t reference_bytes() const { return 2 * sizeof(uint32_t) + address_bytes_; }
  Objects read_heap(size_t address) const;

  formats::Bytes file_;  ///< from where addresses count
  // A file chooses the sizes of its numbers.
  size_t address_bytes_ = 0;
  size_t length_bytes_ = 0;
  formats::Bytes references_;
  std::unordered_map<size_t, Objects> heaps_;
};

}  // namespace packrun::hdf5
