// What every reader works with: shared bytes, a cursor that cannot leave them, and errors.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace packrun::formats {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8,
              "the readers assume a little-endian 64-bit machine");

/// A file that is not what it should be. The message names the file, the place and the cause.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Returns `read()`, and puts "PLACE: " before the message of any FormatError.
template <typename Read>
auto at_place(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const FormatError& error) {
    throw FormatError(place + ": " + error.what());
  }
}

/// Text from a file, made fit for a message: in quotes, short, valid UTF-8 and on one line.
std::string quoted_text(std::string_view text, size_t most_bytes = 120);

/// Read-only memory that `owner` keeps alive.
struct Bytes {
  const std::byte* data = nullptr;
  size_t size = 0;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;  ///< whether it is part of what map_file() returned

  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }

  /// These throw FormatError for a part that is not all there.
  Bytes slice(size_t offset, size_t count) const;
  Bytes from(size_t offset) const;
};

/// The copy is aligned for any type of number.
Bytes copy_bytes(std::string_view text);

/// The same bytes, copied only if their address is not a multiple of `alignment`.
Bytes aligned(const Bytes& bytes, size_t alignment);

/// Reads from front to back. Throws FormatError rather than pass the end.
class ByteReader {
 public:
  /// `bytes` must outlive the reader and the views that it returns.
  explicit ByteReader(std::string_view bytes, size_t position = 0) : bytes_(bytes) {
    skip(position);
  }

  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(size_t count);
  void skip(size_t count) { take(count); }

  /// Takes the next "\n" too, but does not return it.
  std::string_view take_line();

  /// A little-endian integer.
  template <typename Integer>
  Integer read() {
    Integer value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::string_view bytes_;
  size_t position_ = 0;
};

}  // namespace packrun::formats
