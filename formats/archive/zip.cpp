#include "formats/archive/zip.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <limits>

#include "formats/archive/inflate.h"
#include "formats/content.h"
#include "formats/mapped_file.h"

namespace packrun::formats {
namespace {

constexpr std::string_view kEntryMagic = "PK\3\4";
constexpr std::string_view kDirectoryMagic = "PK\1\2";
constexpr std::string_view kEndMagic = "PK\5\6";
constexpr std::string_view kZip64EndMagic = "PK\6\6";
constexpr std::string_view kZip64LocatorMagic = "PK\6\7";
constexpr size_t kEndBytes = 22;
constexpr size_t kZip64LocatorBytes = 20;
constexpr size_t kMaxCommentBytes = 0xffff;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

void expect(ByteReader& reader, std::string_view magic) {
  if (reader.take(magic.size()) != magic) {
    throw FormatError(
        fmt::format("the zip archive is damaged at offset {}", reader.position() - magic.size()));
  }
}

struct Directory {
  uint64_t entry_count = 0;
  uint64_t offset = 0;
};

Directory read_zip64_end(std::string_view file, size_t locator) {
  ByteReader end(file, ByteReader(file, locator + 8).read<uint64_t>());
  expect(end, kZip64EndMagic);
  end.skip(28);  // its size, versions, disk numbers and the entries on this disk
  const auto entry_count = end.read<uint64_t>();
  end.skip(8);  // the directory's size
  return {entry_count, end.read<uint64_t>()};
}

Directory find_directory(std::string_view file) {
  const size_t start = file.size() - std::min(file.size(), kEndBytes + kMaxCommentBytes);
  const size_t found = file.substr(start).rfind(kEndMagic);
  if (found == std::string_view::npos || file.size() - start - found < kEndBytes) {
    throw FormatError(
        "the zip archive has no end: it was cut short, or is still being written or copied");
  }
  const size_t position = start + found;
  if (position >= kZip64LocatorBytes &&
      file.substr(position - kZip64LocatorBytes).starts_with(kZip64LocatorMagic)) {
    return read_zip64_end(file, position - kZip64LocatorBytes);
  }
  ByteReader end(file, position + 10);
  const auto entry_count = end.read<uint16_t>();
  end.skip(4);  // the directory's size
  return {entry_count, end.read<uint32_t>()};
}

/// The zip64 field holds, in order, those of `values` that did not fit in 32 bits.
void widen(ByteReader extra, std::initializer_list<uint64_t*> values) {
  while (extra.remaining() >= 4) {
    const auto id = extra.read<uint16_t>();
    ByteReader field(extra.take(extra.read<uint16_t>()));
    for (uint64_t* value : values) {
      if (id == kZip64Field && *value == std::numeric_limits<uint32_t>::max()) {
        *value = field.read<uint64_t>();
      }
    }
  }
}

uint32_t checksum_of(const Bytes& bytes) {
  uLong checksum = 0;
  for (size_t start = 0; start < bytes.size; start += kReleasePagesEvery) {
    const Bytes part = bytes.slice(start, std::min(bytes.size - start, kReleasePagesEvery));
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data), part.size);
    if (bytes.size > kReleasePagesEvery) {
      release_pages(part);
    }
  }
  return checksum;
}

}  // namespace

bool is_zip(const Bytes& file) {
  return file.text().starts_with(kEntryMagic) || file.text().starts_with(kEndMagic);
}

ZipArchive::ZipArchive(Bytes file) : file_(std::move(file)) {
  if (!is_zip(file_)) {
    throw_wrong_content(file_, "a zip archive");
  }
  const Directory directory = find_directory(file_.text());
  ByteReader reader(file_.text(), directory.offset);
  for (uint64_t i = 0; i < directory.entry_count; ++i) {
    read_directory_entry(reader);
  }
}

void ZipArchive::read_directory_entry(ByteReader& directory) {
  Entry entry;
  expect(directory, kDirectoryMagic);
  directory.skip(4);  // versions
  entry.flags = directory.read<uint16_t>();
  entry.method = directory.read<uint16_t>();
  directory.skip(4);  // time and date
  entry.checksum = directory.read<uint32_t>();
  entry.compressed_size = directory.read<uint32_t>();
  entry.size = directory.read<uint32_t>();
  const auto name_size = directory.read<uint16_t>();
  const auto extra_size = directory.read<uint16_t>();
  const auto comment_size = directory.read<uint16_t>();
  directory.skip(8);  // disk number and attributes
  entry.header_offset = directory.read<uint32_t>();
  const std::string name(directory.take(name_size));
  widen(ByteReader(directory.take(extra_size)),
        {&entry.size, &entry.compressed_size, &entry.header_offset});
  directory.skip(comment_size);

  // As in Python's zipfile, an entry that was appended replaces an earlier one of its name.
  if (!name.ends_with('/') && entries_.insert_or_assign(name, entry).second) {
    names_.push_back(name);
  }
}

const ZipArchive::Entry& ZipArchive::find(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    throw FormatError("the archive has no entry " + quoted_text(name));
  }
  return found->second;
}

Bytes ZipArchive::read(std::string_view name) const {
  const Entry& entry = find(name);
  return at_place("entry " + quoted_text(name), [&] { return extract(entry, true); });
}

Bytes ZipArchive::map(std::string_view name) const {
  const Entry& entry = find(name);
  return at_place("entry " + quoted_text(name), [&] { return extract(entry, false); });
}

Bytes ZipArchive::extract(const Entry& entry, bool verify_stored) const {
  if ((entry.flags & kEncryptedFlag) != 0) {
    throw FormatError("it is encrypted");
  }
  if (entry.method != kStored && entry.method != kDeflated) {
    throw FormatError(
        fmt::format("it uses compression method {}, but only stored and deflated entries are read",
                    entry.method));
  }
  ByteReader header(file_.text(), entry.header_offset);
  expect(header, kEntryMagic);
  header.skip(22);  // what the directory repeats
  const size_t name_size = header.read<uint16_t>();
  header.skip(name_size + header.read<uint16_t>());

  Bytes bytes = file_.slice(header.position(), entry.compressed_size);
  if (entry.method == kDeflated) {
    bytes = inflate_bytes(bytes, Compression::deflate, entry.size);
  }
  if (bytes.size != entry.size) {
    throw FormatError(
        fmt::format("it is damaged: it should have {} bytes, but has {}", entry.size, bytes.size));
  }
  // PyTorch writes 0 when it is told not to compute checksums.
  if ((verify_stored || entry.method == kDeflated) && entry.checksum != 0 &&
      checksum_of(bytes) != entry.checksum) {
    throw FormatError("it is damaged: its checksum is wrong");
  }
  return bytes;
}

}  // namespace packrun::formats
