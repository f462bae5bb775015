// The groups, datasets and attributes of a results file. Not for use outside this folder, nor from
// two threads at once. Errors are FormatError, to which whoever opened the file adds its name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hdf5/library.h"

namespace packrun::results::hdf5 {

using formats::FormatError;
using packrun::hdf5::check;
using packrun::hdf5::Handle;

/// UTF-8 of variable length.
Handle text_type();
/// The enumeration that h5py reads as numpy.bool_.
Handle boolean_type();

// A name may be any text: what HDF5 would take for a path is percent-encoded in the file.

/// A group that keeps its members in the order they are made.
Handle create_group(const Handle& parent, std::string_view name);
Handle open_member(const Handle& parent, std::string_view name);
bool has_member(const Handle& parent, std::string_view name);
void copy_member(const Handle& from, std::string_view name, const Handle& to,
                 std::string_view new_name);
/// In the order in which they were made, if the group keeps that.
std::vector<std::string> member_names(const Handle& group);

struct Data {
  const void* values;
  hid_t type;
  std::vector<hsize_t> shape;  ///< empty for a scalar
  hid_t stored_type = type;
  bool has_checksums = false;  ///< HDF5's own, which every reader verifies
};

/// The caller closes the dataset.
[[nodiscard]] Handle write_dataset(const Handle& parent, std::string_view name, const Data& data);

void write_attribute(const Handle& object, const char* name, const std::string& text);
void write_attribute(const Handle& object, const char* name, int64_t number);

/// None if the attribute is absent or of another type.
std::optional<std::string> text_attribute(const Handle& object, const char* name);
std::optional<int64_t> integer_attribute(const Handle& object, const char* name);

}  // namespace packrun::results::hdf5
