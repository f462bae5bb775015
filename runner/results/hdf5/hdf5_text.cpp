#include "runner/results/hdf5/hdf5_text.h"

#include "formats/hdf5_heap.h"
#include "formats/mapped_file.h"

namespace packrun::results::hdf5 {
namespace {

using Take = std::function<void(size_t, std::string_view)>;

/// Several times faster than the library, for references that lie in one piece at `offset`.
void read_mapped(const Handle& dataset, haddr_t offset, size_t count, const Take& take) {
  const Handle file(H5Iget_file_id(dataset.id()));
  const Handle creation(H5Fget_create_plist(file.id()));
  hsize_t user_block = 0;
  size_t address_bytes = 0;
  size_t length_bytes = 0;
  check(H5Pget_userblock(creation.id(), &user_block));
  check(H5Pget_sizes(creation.id(), &address_bytes, &length_bytes));
  // By descriptor, since a run may have replaced the file under its name.
  void* descriptor = nullptr;
  check(H5Fget_vfd_handle(file.id(), H5P_DEFAULT, &descriptor));
  try {
    const formats::Bytes bytes =
        formats::map_file("/proc/self/fd/" + std::to_string(*static_cast<int*>(descriptor)));
    formats::Hdf5Heap heap(bytes.from(user_block), address_bytes, length_bytes);
    formats::ByteReader references(bytes.text(), offset);
    for (size_t index = 0; index < count; ++index) {
      take(index, heap.text(references.take(heap.reference_bytes())));
    }
  } catch (const formats::FormatError& error) {
    throw Error(std::string("it is damaged: ") + error.what());
  }
}

}  // namespace

void read_texts(const Handle& dataset, size_t count, const Take& take) {
  const Handle type(H5Dget_type(dataset.id()));
  const hssize_t stored = H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset.id())).id());
  if (H5Tis_variable_str(type.id()) <= 0 || stored != static_cast<hssize_t>(count)) {
    throw Error("text is not stored as packrun stores it");
  }
  if (count == 0) {
    return;
  }
  if (const haddr_t offset = H5Dget_offset(dataset.id()); offset != HADDR_UNDEF) {
    read_mapped(dataset, offset, count, take);
    return;
  }
  // Another tool has compressed it, say.
  std::vector<char*> texts(count);
  check(H5Dread(dataset.id(), type.id(), H5S_ALL, H5S_ALL, H5P_DEFAULT,
                static_cast<void*>(texts.data())));
  for (size_t index = 0; index < count; ++index) {
    take(index, take_text(texts[index]));
  }
}

}  // namespace packrun::results::hdf5
