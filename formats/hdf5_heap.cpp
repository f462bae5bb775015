#include "formats/hdf5_heap.h"

#include <algorithm>

namespace packrun::formats {
namespace {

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

// A reference is the text's length, the address of a heap, and the number of an object in it.
std::string_view Hdf5Heap::text(std::string_view reference) {
  if (reference.size() < reference_bytes()) {
    throw FormatError("a reference is cut short");
  }
  // Checked once, since a table has millions of these.
  uint32_t length = 0;
  size_t address = 0;
  uint32_t number = 0;
  std::memcpy(&length, reference.data(), sizeof length);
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

Hdf5Heap::Objects Hdf5Heap::read_heap(size_t address) const {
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

}  // namespace packrun::formats
