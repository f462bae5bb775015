// An array of samples left as its file holds it, so that one larger than memory can be read.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "formats/arrays/array.h"

namespace packrun::formats {

/// Has at least one axis and one element. `data` holds exactly its elements, at any alignment.
struct StoredArray {
  ElementType type = ElementType::uint8;  ///< for text, of a character: uint8 or uint32
  size_t text_length = 0;                 ///< characters in each element; 0 for numbers
  std::vector<int64_t> shape;
  bool big_endian = false;
  bool fortran_order = false;
  Bytes data;
  std::string time_type;  ///< such as "M8[ns]", if its int64 elements are NumPy's times

  size_t element_bytes() const { return element_size(type) * (text_length > 0 ? text_length : 1); }
};

/// Sets `array.data` to all that follows the header of `file`, which may be gzip. Throws
/// FormatError unless that is exactly what the array's other members call for.
void attach_data(StoredArray& array, const Bytes& file, size_t header_bytes);

/// Reads a StoredArray, from any number of threads.
class StoredSource {
 public:
  /// `place` names the array in messages.
  StoredSource(StoredArray array, std::string place)
      : array_(std::move(array)), place_(std::move(place)) {}

  const std::string& place() const { return place_; }
  const std::vector<int64_t>& shape() const { return array_.shape; }
  static std::string_view note_on_axes() { return ""; }
  bool holds_text() const { return array_.text_length > 0; }

  /// A contiguous copy of some rows of numbers.
  Array read_rows(std::span<const int64_t> rows) const;

  /// The label of each row, with Unicode as UTF-8. Throws FormatError if rows have several.
  std::vector<std::string> read_text(const std::string& encoding = "") const;

 private:
  void limit_resident_size(size_t rows_read) const;

  StoredArray array_;
  std::string place_;
  std::unique_ptr<std::atomic<size_t>> touched_bytes_ = std::make_unique<std::atomic<size_t>>();
};

}  // namespace packrun::formats
