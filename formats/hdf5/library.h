// Calling the HDF5 library safely: one thread at a time, with handles that close and errors that
// throw.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "formats/bytes.h"

namespace packrun::hdf5 {

/// Hold this around every call, since a site's HDF5 may not be thread-safe. It also keeps the
/// library from printing its errors.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_library();

/// A call of the library failed. The message ends with its reason.
struct LibraryError : formats::FormatError {
  LibraryError(const std::string& what, std::string cause)
      : FormatError(cause.empty() ? what : what + " (HDF5: " + cause + ")"),
        reason(std::move(cause)) {}

  std::string reason;  ///< in the library's own words; may be empty
};

/// Throws LibraryError with `what`, for the call that just failed.
[[noreturn]] void fail(const std::string& what);

/// Returns the result of a call, unless it is negative.
template <typename Result>
Result check(Result result) {
  if (result < 0) {
    fail("the file is damaged");
  }
  return result;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  hid_t operator*() const { return id_; }

  /// Closing writes buffered data, so it can fail, which the destructor cannot report.
  void close() { check(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// Calls `get(text, size)`, one of the library's functions that copy a name and return its length.
template <typename Get>
std::string name_from(const Get& get) {
  std::string name(static_cast<size_t>(check(get(nullptr, size_t{0}))), '\0');
  check(get(name.data(), name.size() + 1));
  return name;
}

using Sizes = std::vector<hsize_t>;

Sizes sizes_of(const Handle& space);

// These take no lock on the file.

/// For reading.
Handle open_file(const std::string& path);

/// Replaces any file of that name.
Handle create_file(const std::string& path);

}  // namespace packrun::hdf5
