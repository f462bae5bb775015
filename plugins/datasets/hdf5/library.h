// Calling the HDF5 library safely: one thread at a time, with handles that close and errors that
// throw.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace packrun::hdf5 {

/// Hold this around every call, since a site's HDF5 may not be thread-safe. It also keeps the
/// library from printing its errors.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_library();

/// Throws FormatError with `what` and the library's own reason for the call that just failed.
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

/// The absolute path of the file that holds an object, which a link may have led to.
std::string file_of(const Handle& object);

/// Opens a file for reading, without locking it.
Handle open_file(const std::string& path);

/// The error for a dataset that is not there lists those that are. Adds the files on the way to
/// it, through any external links, to `files`.
Handle open_dataset(const Handle& file, const std::string& name, std::set<std::string>& files);

inline constexpr size_t kChunkCacheBytes = size_t{64} << 20U;

}  // namespace packrun::hdf5
