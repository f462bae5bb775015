#include "formats/hdf5/texts.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "formats/mapped_file.h"

namespace packrun::hdf5 {
namespace {

using formats::ByteReader;
using formats::FormatError;

/// As a conversion to an opaque type, it has the library hand over the references themselves.
herr_t keep_bytes(hid_t /*from*/, hid_t /*to*/, H5T_cdata_t* conversion, size_t /*count*/,
                  size_t /*stride*/, size_t /*background_stride*/, void* /*buffer*/,
                  void* /*background*/, hid_t /*transfer*/) {
  conversion->need_bkg = H5T_BKG_NO;
  return 0;
}

size_t read_number(ByteReader& reader, size_t bytes) {
  size_t value = 0;
  std::memcpy(&value, reader.take(bytes).data(), std::min(bytes, sizeof value));
  return value;
}

void skip_padding(ByteReader& reader) {
  constexpr size_t kAlignment = 8;
  reader.skip((kAlignment - reader.position() % kAlignment) % kAlignment);
}

}  // namespace

Texts::Texts(const Handle& dataset, size_t count) {
  const Handle stored(H5Dget_type(*dataset));
  if (H5Tis_variable_str(*stored) <= 0 ||
      H5Sget_simple_extent_npoints(*Handle(H5Dget_space(*dataset))) !=
          static_cast<hssize_t>(count)) {
    throw FormatError("text is not stored as packrun stores it");
  }
  // After an external link this is not the file that was opened.
  const Handle file(H5Iget_file_id(*dataset));
  const Handle creation(H5Fget_create_plist(*file));
  hsize_t user_block = 0;
  check(H5Pget_userblock(*creation, &user_block));
  check(H5Pget_sizes(*creation, &address_bytes_, &length_bytes_));
  // By descriptor, since a run may have replaced the file under its name.
  void* descriptor = nullptr;
  check(H5Fget_vfd_handle(*file, H5P_DEFAULT, &descriptor));
  const formats::Bytes whole =
      formats::map_file("/proc/self/fd/" + std::to_string(*static_cast<int*>(descriptor)));
  file_ = whole.from(user_block);
  if (const haddr_t offset = H5Dget_offset(*dataset); offset != HADDR_UNDEF) {
    references_ = whole.slice(offset, count * reference_bytes());  // they lie in one piece
    return;
  }
  const Handle opaque(H5Tcreate(H5T_OPAQUE, reference_bytes()));
  [[maybe_unused]] static const herr_t once =
      check(H5Tregister(H5T_PERS_SOFT, "text references", *stored, *opaque, keep_bytes));
  std::string read(count * reference_bytes(), '\0');
  check(H5Dread(*dataset, *opaque, H5S_ALL, H5S_ALL, H5P_DEFAULT, read.data()));
  references_ = formats::copy_bytes(read);
}

// A reference is the text's length, the address of a heap, and the number of an object in it.
std::string_view Texts::at(size_t index) {
  const char* reference = &references_.text().at(index * reference_bytes());
  uint32_t length = 0;
  size_t address = 0;
  uint32_t number = 0;
  std::memcpy(&length, reference, sizeof length);
  std::memcpy(&address, &reference[sizeof length], std::min(address_bytes_, sizeof address));
  std::memcpy(&number, &reference[sizeof length + address_bytes_], sizeof number);
  if (length == 0) {
    return {};
  }
  Objects& objects = heaps_[address];
  if (objects.empty()) {
    objects = read_heap(address);
  }
  if (number >= objects.size() || objects[number].size() != length) {
    throw FormatError("a reference does not match its text");
  }
  return objects[number];
}

Texts::Objects Texts::read_heap(size_t address) const {
  ByteReader header(file_.from(address).text());
  if (!header.take(8).starts_with("GCOL\1")) {
    throw FormatError("a reference does not point to a heap");
  }
  const size_t size = read_number(header, length_bytes_);
  ByteReader reader(file_.slice(address, size).text(), header.position());
  Objects objects;
  for (skip_padding(reader); reader.remaining() >= 8 + length_bytes_; skip_padding(reader)) {
    const auto number = reader.read<uint16_t>();
    if (number == 0) {
      break;  // the rest is free
    }
    reader.skip(6);  // a reference count, and reserved bytes
    const size_t length = read_number(reader, length_bytes_);
    skip_padding(reader);
    objects.resize(std::max<size_t>(objects.size(), number + 1));
    objects[number] = reader.take(length);
  }
  return objects;
}

}  // namespace packrun::hdf5
