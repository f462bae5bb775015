#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "formats/arrays/stored_array.h"
#include "formats/hdf5/library.h"

namespace packrun::hdf5 {

struct SourceOptions {
  bool is_target = false;
  bool is_sparse = false;     ///< as in StorageRules
  bool samples_last = false;  ///< a MATLAB array has its samples on its last axis, not its first
};

/// One dataset of an HDF5 file, with a row for each sample. It stays on disk. Any thread may read.
/// Errors are FormatError, and name the file and the dataset.
class Source {
 public:
  Source(const std::string& path, const std::string& name, const SourceOptions& options = {});

  /// The file and the dataset, for messages.
  const std::string& place() const { return place_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  bool holds_text() const { return holds_text_; }
  bool is_from_matlab() const { return !matlab_class_.empty(); }

  /// Ends a message about its shape.
  std::string_view note_on_axes() const;

  /// All that hold a part of it, or a link on the way to it.
  const std::set<std::string>& files() const { return files_; }

  /// If reading one row means reading many of its neighbours, copies all to a temporary file, from
  /// which they are then read. Returns why that was not possible, or else nothing.
  std::string unpack();

  /// For numbers: a row for each index, in any order and with any repeats.
  formats::Array read_rows(std::span<const int64_t> indices) const;

  /// For text: all of it, in UTF-8 and without padding.
  std::vector<std::string> read_text(const std::string& encoding) const;

 private:
  void read_shape(const SourceOptions& options);
  void choose_type();
  void check_layout();
  void check_last_rows() const;
  void read_range(int64_t first, int64_t count, void* output) const;
  std::vector<std::string> read_variable_text() const;
  std::vector<std::string> read_fixed_text() const;
  void gather(std::span<const int64_t> indices, std::byte* output) const;

  std::string place_;
  Handle dataset_;
  Handle memory_type_;  ///< of one number or text
  Handle array_type_;   ///< of an element, if that is an array of those
  std::vector<hsize_t> element_shape_;
  formats::ElementType type_ = formats::ElementType::float32;
  bool holds_text_ = false;
  int64_t chunk_rows_ = 1;
  std::optional<formats::StoredSource> unpacked_;
  std::string matlab_class_;
  std::set<std::string> files_;
  std::vector<size_t>
      axes_;  ///< for each axis of `shape_` before an element's, which it is in the file
  std::vector<int64_t> shape_;
  size_t row_bytes_ = 0;
};

}  // namespace packrun::hdf5
