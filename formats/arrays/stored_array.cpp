#include "formats/arrays/stored_array.h"

#include <fmt/format.h>

#include <algorithm>
#include <cassert>

#include "formats/archive/inflate.h"
#include "formats/arrays/labels.h"
#include "formats/mapped_file.h"

namespace packrun::formats {
namespace {

// The rows that are gathered together from a Fortran array: few enough to stay in the cache.
constexpr size_t kRowsAtOnce = 64;

// What Linux maps around one byte that is read.
constexpr size_t kFaultAroundBytes = size_t{64} << 10U;

/// Steps `index` through one row in C order, and returns the element's offset in Fortran order.
size_t next_fortran_offset(const std::vector<int64_t>& shape, std::vector<int64_t>& index) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    offset = offset * shape[axis] + index[axis];
  }
  for (size_t axis = shape.size() - 1; axis > 0 && ++index[axis] == shape[axis]; --axis) {
    index[axis] = 0;
  }
  return static_cast<size_t>(offset);
}

template <size_t Width>
void gather_fortran(const StoredArray& array, std::span<const int64_t> rows, size_t row_bytes,
                    std::byte* out) {
  std::vector<int64_t> index(array.shape.size());
  for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
    const size_t end = std::min(first + kRowsAtOnce, rows.size());
    for (size_t place = 0; place < row_bytes; place += Width) {
      const std::byte* column = array.data.data + next_fortran_offset(array.shape, index) * Width;
      for (size_t i = first; i < end; ++i) {
        std::memcpy(out + i * row_bytes + place, column + rows[i] * Width, Width);
      }
    }
  }
}

template <size_t Width>
void gather(const StoredArray& array, std::span<const int64_t> rows, std::byte* out) {
  const size_t row_bytes = array.data.size / array.shape[0];
  if (array.fortran_order) {
    gather_fortran<Width>(array, rows, row_bytes, out);
  } else {
    for (size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(out + i * row_bytes, array.data.data + rows[i] * row_bytes, row_bytes);
    }
  }
  std::byte* const end = out + rows.size() * row_bytes;
  if (Width > 1 && array.big_endian) {
    for (std::byte* element = out; element != end; element += Width) {
      std::reverse(element, element + Width);
    }
  }
  // NumPy takes any byte but 0 for true, while C++ allows only 1.
  if (array.type == ElementType::boolean) {
    std::transform(out, end, out, [](std::byte value) { return std::min(value, std::byte{1}); });
  }
}

}  // namespace

void attach_data(StoredArray& array, const Bytes& file, size_t header_bytes) {
  const size_t expected = byte_count(array.shape, array.element_bytes());
  if (array.shape.empty() || expected == 0) {
    throw FormatError(fmt::format("it holds no samples: its shape is {}", shape_text(array.shape)));
  }
  // One byte more shows whether anything follows, and takes gzip as far as its checksum.
  array.data = content_of(file, header_bytes + expected + 1).from(header_bytes);
  if (array.data.size < expected) {
    throw FormatError(fmt::format("it is cut short: its shape {} needs {} bytes, but it has {}",
                                  shape_text(array.shape), expected, array.data.size));
  }
  if (array.data.size > expected) {
    throw FormatError(
        fmt::format("it has more data than its shape {} needs: it is damaged, or holds several "
                    "arrays one after another",
                    shape_text(array.shape)));
  }
}

Array StoredSource::read_rows(std::span<const int64_t> rows) const {
  assert(!holds_text());
  std::vector<int64_t> sizes = shape();
  for (const int64_t row : rows) {
    if (row < 0 || row >= sizes[0]) {
      throw std::out_of_range(fmt::format("{} has no row {}", place_, row));
    }
  }
  sizes[0] = std::ssize(rows);
  const size_t width = element_size(array_.type);
  const std::shared_ptr<std::byte[]> out(new std::byte[byte_count(sizes, width)]);
  constexpr std::array kGatherers{gather<1>, gather<2>, gather<4>, gather<8>};
  kGatherers.at(std::countr_zero(width))(array_, rows, out.get());
  limit_resident_size(rows.size());
  return {array_.type, sizes, contiguous_strides(sizes), out.get(), out};
}

void StoredSource::limit_resident_size(size_t rows_read) const {
  if (array_.data.size <= kReleasePagesEvery) {
    return;
  }
  const size_t row_bytes = array_.data.size / shape()[0];
  const size_t pieces = array_.fortran_order ? row_bytes / array_.element_bytes() : 1;
  *touched_bytes_ += rows_read * (row_bytes + pieces * kFaultAroundBytes);
  if (*touched_bytes_ > kReleasePagesEvery) {
    *touched_bytes_ = 0;
    release_pages(array_.data);
  }
}

std::vector<std::string> StoredSource::read_text(const std::string& encoding) const {
  assert(holds_text());
  std::vector<std::string> texts;
  if (byte_count({shape()[0]}, array_.element_bytes()) != array_.data.size) {
    throw FormatError(fmt::format("{} has shape {}, but text needs one label for each sample",
                                  place_, shape_text(shape())));
  }
  for (ByteReader reader(array_.data.text()); reader.remaining() > 0;) {
    texts.emplace_back(reader.take(array_.element_bytes()));
  }
  const std::string wide = array_.big_endian ? "UTF-32BE" : "UTF-32LE";
  at_place(place_,
           [&] { decode_labels(texts, array_.type == ElementType::uint32 ? wide : encoding); });
  for (std::string& text : texts) {
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return texts;
}

}  // namespace packrun::formats
