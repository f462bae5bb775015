// The parts of HDF5's C library that this folder uses, with ownership and exceptions. Not for use
// outside it, nor from two threads at once.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace packrun::results::hdf5 {

/// The message gives the cause alone; whoever opened the file adds its name.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_last_error();

template <typename Status>
Status check(Status status) {
  if (status < 0) {
    throw_last_error();
  }
  return status;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  /// Throws if the call that made `id` failed.
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  ~Handle();

  hid_t id() const { return id_; }

  /// Closing writes buffered data, so it can fail, which the destructor cannot report.
  void close() { check(H5Idec_ref(std::exchange(id_, -1))); }

 private:
  hid_t id_;
};

Handle create_file(const std::filesystem::path& path);
Handle open_file(const std::filesystem::path& path);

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

/// Frees a string that HDF5 read, and returns it as valid UTF-8.
std::string take_text(char* text);

}  // namespace packrun::results::hdf5
