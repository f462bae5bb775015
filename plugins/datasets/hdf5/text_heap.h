// Text of variable length. The library hands over only the references, which are followed with
// checks.
#pragma once

#include <string_view>

#include "formats/hdf5_heap.h"
#include "plugins/datasets/hdf5/library.h"

namespace packrun::hdf5 {

/// The heaps of the file that holds a dataset. Use it under lock_library().
class TextHeap {
 public:
  explicit TextHeap(const Handle& dataset);

  /// Reading the dataset as this type gives its references as they are stored.
  const Handle& reference_type() const { return reference_type_; }

  /// Valid as long as this object. Throws FormatError.
  std::string_view text(std::string_view reference) { return heap_.text(reference); }

 private:
  formats::Hdf5Heap heap_;
  Handle reference_type_;
};

}  // namespace packrun::hdf5
