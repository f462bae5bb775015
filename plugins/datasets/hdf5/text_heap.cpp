#include "plugins/datasets/hdf5/text_heap.h"

#include "formats/mapped_file.h"

namespace packrun::hdf5 {
namespace {

herr_t keep_bytes(hid_t /*from*/, hid_t /*to*/, H5T_cdata_t* conversion, size_t /*count*/,
                  size_t /*stride*/, size_t /*background_stride*/, void* /*buffer*/,
                  void* /*background*/, hid_t /*transfer*/) {
  conversion->need_bkg = H5T_BKG_NO;
  return 0;
}

formats::Hdf5Heap heap_of(const Handle& dataset) {
  // After an external link this is not the file that was opened.
  const Handle file(H5Iget_file_id(*dataset));
  const Handle creation(H5Fget_create_plist(*file));
  hsize_t user_block = 0;
  check(H5Pget_userblock(*creation, &user_block));
  size_t address_bytes = 0;
  size_t length_bytes = 0;
  check(H5Pget_sizes(*creation, &address_bytes, &length_bytes));
  return {formats::map_file(file_of(dataset)).from(user_block), address_bytes, length_bytes};
}

}  // namespace

TextHeap::TextHeap(const Handle& dataset)
    : heap_(heap_of(dataset)), reference_type_(H5Tcreate(H5T_OPAQUE, heap_.reference_bytes())) {
  const Handle stored(H5Dget_type(*dataset));
  check(H5Tregister(H5T_PERS_SOFT, "text references", *stored, *reference_type_, keep_bytes));
}

}  // namespace packrun::hdf5
