#include "plugins/datasets/hdf5/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "formats/archive/inflate.h"
#include "formats/arrays/labels.h"
#include "formats/bytes.h"
#include "formats/hdf5/texts.h"
#include "plugins/datasets/hdf5/links.h"
#include "plugins/datasets/hdf5/lzf.h"
#include "plugins/datasets/hdf5/storage.h"

namespace packrun::hdf5 {
namespace {

using formats::ElementType;
using formats::FormatError;

// Rows this close are read in one call, which costs about as much as copying the gap.
constexpr size_t kMostGapBytes = size_t{32} << 10U;
constexpr size_t kMostRangeBytes = size_t{16} << 20U;

// Deflate shrinks data 1032 times at most. Beyond that, a shape is damaged or was never filled.
constexpr size_t kMostCompression = 10'000;

ElementType integer_type(size_t bytes, bool is_signed) {
  using enum ElementType;
  const auto types = is_signed ? std::array{int8, int16, int32} : std::array{uint8, uint16, uint32};
  const auto* found = std::ranges::find(types, bytes, formats::element_size);
  return found != types.end() ? *found : is_signed ? int64 : uint64;
}

/// How h5py and PyTables store booleans.
bool is_boolean(const Handle& type) {
  const H5T_class_t kind = H5Tget_class(*type);
  return H5Tget_size(*type) == 1 &&
         (kind == H5T_BITFIELD || (kind == H5T_ENUM && H5Tget_nmembers(*type) == 2 &&
                                   H5Tget_member_index(*type, "TRUE") >= 0));
}

void check_filters(const Handle& creation) {
  for (int i = 0; i < check(H5Pget_nfilters(*creation)); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter =
        check(H5Pget_filter2(*creation, static_cast<unsigned>(i), nullptr, nullptr, nullptr,
                             name.size(), name.data(), nullptr));
    if (H5Zfilter_avail(filter) <= 0) {
      throw FormatError("it is compressed with filter " + std::to_string(filter) + " " +
                        formats::quoted_text(name.data()) +
                        ", which this HDF5 library lacks: save it with gzip or lzf, or set "
                        "HDF5_PLUGIN_PATH to the folder that holds the filter");
    }
  }
}

/// MATLAB's v7.3 files are HDF5 files with the axes in reverse. Such as "double" or "logical";
/// empty unless MATLAB saved the dataset. Throws for text, a categorical array and the like.
std::string matlab_class(const Handle& dataset) {
  constexpr const char* kAttribute = "MATLAB_class";
  if (H5Aexists(*dataset, kAttribute) <= 0) {
    return "";
  }
  const Handle attribute(H5Aopen(*dataset, kAttribute, H5P_DEFAULT));
  const Handle type(H5Aget_type(*attribute));
  if (H5Tget_class(*type) != H5T_STRING ||
      H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute))) != 1) {
    throw FormatError("its attribute MATLAB_class is not a name");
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
    throw FormatError("it is an empty MATLAB array");
  }
  constexpr auto kNumbers =
      std::to_array<std::string_view>({"double", "single", "logical", "int8", "int16", "int32",
                                       "int64", "uint8", "uint16", "uint32", "uint64"});
  if (std::ranges::count(kNumbers, name) == 0) {
    throw FormatError("it has the MATLAB class " + formats::quoted_text(name) +
                      ": save an array of numbers, with classes counted from 0");
  }
  return name;
}

/// Copies an array of these `sizes` so that its axis `order[i]` becomes axis i.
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

}  // namespace

Source::Source(const std::string& path, const std::string& name, const SourceOptions& options)
    : place_(path + ": dataset " + formats::quoted_text(name)) {
  const auto lock = lock_library();
  register_lzf();
  const Handle file = formats::at_place(path, [&] { return open_file(path); });
  formats::at_place(place_, [&] {
    dataset_ = open_dataset(file, name, files_);
    matlab_class_ = matlab_class(dataset_);
    choose_type();
    read_shape(options);
    check_layout();
    check_storage(dataset_, {axes_.front(), options.is_sparse}, files_);
  });
  if (!options.is_sparse && !options.is_target && !holds_text_) {
    check_last_rows();
  }
}

std::string_view Source::note_on_axes() const {
  return is_from_matlab() ? "; a MATLAB array's samples are on its first axis, or with "
                            "'samples_last: true' on its last"
                          : "";
}

void Source::choose_type() {
  Handle stored(H5Dget_type(*dataset_));
  if (H5Tget_class(*stored) == H5T_ARRAY &&
      H5Tget_class(*Handle(H5Tget_super(*stored))) != H5T_STRING) {
    element_shape_.resize(check(H5Tget_array_ndims(*stored)));
    check(H5Tget_array_dims2(*stored, element_shape_.data()));
    stored = Handle(H5Tget_super(*stored));
  }
  const H5T_class_t kind = H5Tget_class(*stored);
  const size_t bytes = H5Tget_size(*stored);
  constexpr size_t kHalfExponentBias = 15;
  if (kind == H5T_STRING && !is_from_matlab()) {
    holds_text_ = true;
    memory_type_ = Handle(H5Tcopy(*stored));
  } else if (is_boolean(stored) || (matlab_class_ == "logical" && bytes == 1)) {
    type_ = ElementType::boolean;
    memory_type_ = Handle(H5Tcopy(*stored));
  } else if (kind == H5T_INTEGER || kind == H5T_ENUM) {
    const Handle base(kind == H5T_ENUM ? H5Tget_super(*stored) : H5Tcopy(*stored));
    memory_type_ = Handle(H5Tget_native_type(*base, H5T_DIR_ASCEND));
    type_ = integer_type(H5Tget_size(*memory_type_), H5Tget_sign(*memory_type_) != H5T_SGN_NONE);
  } else if (kind == H5T_FLOAT && bytes == 2 && H5Tget_ebias(*stored) == kHalfExponentBias) {
    // Kept as they are, because the library converts halves one bit field at a time.
    type_ = ElementType::float16;
    memory_type_ = Handle(H5Tcopy(*stored));
    check(H5Tset_order(*memory_type_, H5T_ORDER_LE));
  } else if (kind == H5T_FLOAT) {
    type_ = bytes <= 4 ? ElementType::float32 : ElementType::float64;
    memory_type_ = Handle(H5Tcopy(bytes <= 4 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
  } else {
    throw FormatError(std::string("it holds ") +
                      (kind == H5T_COMPOUND ? "records or complex numbers"
                       : kind == H5T_VLEN   ? "rows of varying length"
                                            : "neither numbers nor text") +
                      ": save a plain array of real numbers");
  }
  if (!element_shape_.empty()) {
    array_type_ = Handle(H5Tarray_create2(
        *memory_type_, static_cast<unsigned>(element_shape_.size()), element_shape_.data()));
  }
}

void Source::read_shape(const SourceOptions& options) {
  const Sizes sizes = sizes_of(Handle(H5Dget_space(*dataset_)));
  axes_.resize(sizes.size());
  std::iota(axes_.begin(), axes_.end(), size_t{0});
  if (is_from_matlab() && sizes.size() > 1 && element_shape_.empty()) {
    std::ranges::reverse(axes_);
    // MATLAB has no arrays of one axis, so a list of targets is a column or a row.
    const bool is_list = options.is_target && sizes.size() == 2 && std::ranges::min(sizes) == 1;
    if (is_list ? sizes.back() == 1 : options.samples_last) {
      std::rotate(axes_.begin(), axes_.end() - 1, axes_.end());
    }
  }
  for (const size_t axis : axes_) {
    shape_.push_back(static_cast<int64_t>(sizes[axis]));
  }
  shape_.insert(shape_.end(), element_shape_.begin(), element_shape_.end());
  const size_t bytes = formats::byte_count(shape_, H5Tget_size(*memory_type_));
  if (axes_.empty() || bytes == 0) {
    throw FormatError("it has shape " + formats::shape_text(shape_) +
                      ", but needs a row of data for each sample");
  }
  row_bytes_ = bytes / static_cast<size_t>(shape_.front());
}

void Source::check_layout() {
  const Handle creation(H5Dget_create_plist(*dataset_));
  check_filters(creation);
  const H5D_layout_t layout = H5Pget_layout(*creation);
  if (layout == H5D_VIRTUAL || H5Pget_external_count(*creation) > 0) {
    return;  // the data is in other files
  }
  hsize_t file_bytes = 0;
  check(H5Fget_filesize(*Handle(H5Iget_file_id(*dataset_)), &file_bytes));
  const size_t stored = std::min(H5Dget_storage_size(*dataset_), file_bytes);
  const size_t bytes = row_bytes_ * static_cast<size_t>(shape_.front());
  if (stored == 0 || (bytes > kChunkCacheBytes && bytes / kMostCompression > stored)) {
    throw FormatError("it has shape " + formats::shape_text(shape_) + ", but the file holds only " +
                      std::to_string(stored) + " bytes of it: it was never filled, or is damaged");
  }
  if (layout == H5D_CHUNKED) {
    Sizes chunk(shape_.size());
    check(H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data()));
    chunk_rows_ = std::max<int64_t>(1, static_cast<int64_t>(chunk[axes_.front()]));
  }
}

std::string Source::unpack() {
  constexpr int64_t kHarmlessChunkRows = 4;
  const int64_t rows = shape_.front();
  const size_t bytes = row_bytes_ * static_cast<size_t>(rows);
  if (holds_text_ || chunk_rows_ <= kHarmlessChunkRows || bytes <= kChunkCacheBytes) {
    return "";
  }
  const std::string folder = formats::Spool::folder();
  if (std::error_code error; std::filesystem::space(folder, error).available / 2 < bytes) {
    return "it would take over half of the room in " + folder + ", which TMPDIR can replace";
  }
  // Whole chunks at a time, if memory allows, so that each is decompressed once.
  const auto rows_in = [&](size_t room) { return static_cast<int64_t>(room / row_bytes_); };
  const int64_t step = std::min(chunk_rows_ * (rows_in(kMostRangeBytes) / chunk_rows_ + 1),
                                rows_in(formats::kMaxInflatedInMemory) + 1);
  std::vector<char> slab(static_cast<size_t>(std::min(step, rows)) * row_bytes_);
  try {
    formats::Spool spool(0);
    for (int64_t first = 0; first < rows; first += step) {
      const int64_t count = std::min(step, rows - first);
      read_range(first, count, slab.data());
      spool.append(slab.data(), static_cast<size_t>(count) * row_bytes_);
    }
    unpacked_.emplace(
        formats::StoredArray{.type = type_, .shape = shape_, .data = std::move(spool).finish()},
        place_);
  } catch (const FormatError& error) {
    return error.what();  // damage is met again when the rows are read
  }
  const auto lock = lock_library();
  dataset_ = Handle();  // with its cache
  return "";
}

// Storage that is allocated whole, or a chunk, keeps no record of what was written to it. A writer
// that stopped early shows only in a run of untouched rows at the end, unlike any before them.
void Source::check_last_rows() const {
  const size_t width = H5Tget_size(*memory_type_);
  constexpr int64_t kLeastRows = 4;
  constexpr size_t kLeastWholeNumbers = 16;  // fewer are often all zeros by chance
  const bool is_real = H5Tget_class(*memory_type_) == H5T_FLOAT;
  if (row_bytes_ / width < (is_real ? 2 : kLeastWholeNumbers) || row_bytes_ > kMostRangeBytes) {
    return;
  }
  std::vector<std::byte> fill(width);
  if (H5Pget_fill_value(*Handle(H5Dget_create_plist(*dataset_)), *memory_type_, fill.data()) < 0) {
    return;
  }
  std::vector<std::byte> row(row_bytes_);
  const auto is_written = [&](int64_t index) {
    read_range(index, 1, row.data());
    return !std::ranges::equal(fill, std::span(row).first(width)) ||
           !std::equal(row.begin() + std::ssize(fill), row.end(), row.begin());
  };
  const int64_t rows = shape_.front();
  const auto count_written = [&](int64_t begin, int64_t end) {
    int64_t count = 0;
    for (int64_t index = begin; index < end; ++index) {
      count += is_written(index) ? 1 : 0;
    }
    return count;
  };
  int64_t first = rows - kLeastRows;
  if (first <= 0 || count_written(first, rows) > 0 || !is_written(0)) {
    return;
  }
  for (int64_t written = 0; written + 1 < first;) {
    const int64_t middle = std::midpoint(written, first);
    (is_written(middle) ? written : first) = middle;
  }
  const int64_t compared = std::min<int64_t>(first, 64);
  if (count_written(first - compared, first) == compared) {
    throw FormatError(fmt::format(
        "{}: rows {} to {} (counting from 0) hold only its fill value, unlike those before them, "
        "so it seems that they were never written: {}",
        place_, first, rows - 1, kRemedyForUnwritten));
  }
}

void Source::read_range(int64_t first, int64_t count, void* output) const {
  Sizes start(axes_.size());
  Sizes sizes(axes_.size());
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    sizes[axes_[axis]] = static_cast<hsize_t>(axis == 0 ? count : shape_[axis]);
  }
  start[axes_.front()] = static_cast<hsize_t>(first);
  std::vector<std::byte> stored(
      std::ranges::is_sorted(axes_) ? 0 : static_cast<size_t>(count) * row_bytes_);
  const auto lock = lock_library();
  formats::at_place(place_, [&] {
    const Handle in_file(H5Dget_space(*dataset_));
    const Handle in_memory(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
    check(H5Sselect_hyperslab(*in_file, H5S_SELECT_SET, start.data(), nullptr, sizes.data(),
                              nullptr));
    check(H5Dread(*dataset_, element_shape_.empty() ? *memory_type_ : *array_type_, *in_memory,
                  *in_file, H5P_DEFAULT, stored.empty() ? output : stored.data()));
  });
  if (!stored.empty()) {
    permute_axes(stored.data(), sizes, axes_, H5Tget_size(*memory_type_),
                 static_cast<std::byte*>(output));
  }
}

// Goes through the file once, in order, so that a chunk is decompressed once for all its rows.
void Source::gather(std::span<const int64_t> indices, std::byte* output) const {
  std::vector<size_t> order(indices.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::sort(order, {}, [&](size_t position) { return indices[position]; });
  const auto bytes_between = [&](size_t from, size_t to) {
    return static_cast<size_t>(indices[order[to]] - indices[order[from]]) * row_bytes_;
  };
  std::vector<std::byte> range;
  for (size_t first = 0; first < order.size();) {
    size_t last = first;
    while (last + 1 < order.size() && bytes_between(last, last + 1) <= row_bytes_ + kMostGapBytes &&
           bytes_between(first, last + 1) < kMostRangeBytes) {
      ++last;
    }
    range.resize(bytes_between(first, last) + row_bytes_);
    read_range(indices[order[first]], indices[order[last]] - indices[order[first]] + 1,
               range.data());
    for (size_t i = first; i <= last; ++i) {
      std::memcpy(output + order[i] * row_bytes_, &range[bytes_between(first, i)], row_bytes_);
    }
    first = last + 1;
  }
}

formats::Array Source::read_rows(std::span<const int64_t> indices) const {
  if (unpacked_) {
    return unpacked_->read_rows(indices);
  }
  std::vector<int64_t> shape = shape_;
  shape.front() = std::ssize(indices);
  const std::shared_ptr<std::byte[]> data(
      new std::byte[formats::byte_count({shape.front()}, row_bytes_)]);
  const auto breaks_run = [](int64_t index, int64_t next) { return next != index + 1; };
  if (!indices.empty() && std::ranges::adjacent_find(indices, breaks_run) == indices.end()) {
    read_range(indices.front(), shape.front(), data.get());
  } else {
    gather(indices, data.get());
  }
  return {type_, shape, formats::contiguous_strides(shape), data.get(), data};
}

std::vector<std::string> Source::read_fixed_text() const {
  const size_t width = H5Tget_size(*memory_type_);
  std::string bytes(formats::byte_count(shape_, width), '\0');
  read_range(0, shape_.front(), bytes.data());
  std::vector<std::string> elements;
  for (size_t start = 0; start < bytes.size(); start += width) {
    elements.emplace_back(bytes, start, width);
  }
  return elements;
}

std::vector<std::string> Source::read_variable_text() const {
  if (H5Pget_layout(*Handle(H5Dget_create_plist(*dataset_))) == H5D_VIRTUAL) {
    // Its references would not say which file they point into.
    throw FormatError(place_ +
                      " is virtual and holds text of variable length: save the labels "
                      "in a plain dataset, or with a fixed length");
  }
  const size_t count = formats::byte_count(shape_, 1);
  Texts stored = formats::at_place(place_, [&] { return Texts(dataset_, count); });
  std::vector<std::string> texts(count);
  formats::at_place(place_ + ": the text is damaged", [&] {
    for (size_t index = 0; index < count; ++index) {
      texts[index] = stored.at(index);
    }
  });
  return texts;
}

std::vector<std::string> Source::read_text(const std::string& encoding) const {
  const auto lock = lock_library();
  std::vector<std::string> texts =
      H5Tis_variable_str(*memory_type_) > 0 ? read_variable_text() : read_fixed_text();
  for (std::string& text : texts) {
    text.resize(std::min(text.find('\0'), text.size()));
    text.resize(text.find_last_not_of(' ') + 1);
  }
  formats::at_place(place_, [&] { formats::decode_labels(texts, encoding); });
  return texts;
}

}  // namespace packrun::hdf5
