#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats {

bool is_zip(const Bytes& file);

/// A zip or zip64 archive of stored and deflated entries, as PyTorch and NumPy write them. Any
/// number of threads may read it. Its errors are FormatErrors that name the entry but not the
/// file: use it inside parse_file().
class ZipArchive {
 public:
  /// Reads only the directory.
  explicit ZipArchive(Bytes file);

  /// In the archive's order, without folders.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// The size that the directory claims for an entry once it is inflated.
  size_t size_of(std::string_view name) const { return find(name).size; }

  /// An entry's bytes, with their checksum verified. A stored entry is not copied, and may have
  /// any alignment.
  Bytes read(std::string_view name) const;

  /// As read(), but a stored entry's bytes are not touched, and so not verified.
  Bytes map(std::string_view name) const;

 private:
  struct Entry {
    uint16_t flags = 0;
    uint16_t method = 0;
    uint32_t checksum = 0;
    uint64_t size = 0;
    uint64_t compressed_size = 0;
    uint64_t header_offset = 0;
  };

  void read_directory_entry(ByteReader& directory);
  const Entry& find(std::string_view name) const;
  Bytes extract(const Entry& entry, bool verify_stored) const;

  Bytes file_;
  std::vector<std::string> names_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace packrun::formats
