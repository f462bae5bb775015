#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

enum class Compression { deflate, gzip };

/// Inflated data larger than this goes to a nameless file in $TMPDIR, which is then mapped.
inline constexpr size_t kMaxInflatedInMemory = size_t{256} << 20U;

/// Collects bytes in memory, and in a nameless file once there are too many. Throws FormatError.
class Spool {
 public:
  explicit Spool(size_t max_in_memory) : max_in_memory_(max_in_memory) {}

  /// $TMPDIR.
  static std::string folder();

  size_t size() const { return size_; }
  void append(const char* bytes, size_t count);
  Bytes finish() &&;

 private:
  struct Close {
    void operator()(std::FILE* file) const { (void)std::fclose(file); }
  };

  void move_to_file();
  void write(const char* bytes, size_t count);

  size_t max_in_memory_;
  size_t size_ = 0;
  std::vector<char> memory_;
  std::unique_ptr<std::FILE, Close> file_;
};

/// Inflates at most `limit` bytes. Memory grows only as data arrives, whatever a header claims.
/// gzip's checksums are verified if the data ends before the limit. Throws FormatError.
Bytes inflate_bytes(const Bytes& compressed, Compression compression, size_t limit,
                    size_t max_in_memory = kMaxInflatedInMemory);

/// The first `limit` bytes of a file's content, which is inflated if the file is gzip.
Bytes content_of(const Bytes& file, size_t limit);

}  // namespace packrun::formats
