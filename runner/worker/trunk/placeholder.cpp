#include "runner/worker/trunk/placeholder.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "runner/worker/state/shared_memory.h"

namespace packrun::worker {
namespace {

// LibTorch can set this flag, but has no call that clears it. An explicit instantiation may name
// a private member.
bool& refusal_flag(c10::StorageImpl& storage);

template <bool c10::StorageImpl::*flag>
struct RefusalFlag {
  friend bool& refusal_flag(c10::StorageImpl& storage) { return storage.*flag; }
};

template struct RefusalFlag<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

}  // namespace

TensorLayout layout_of(const at::Tensor& tensor) {
  return {tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset(),
          tensor.scalar_type()};
}

at::Tensor view_of(const c10::Storage& storage, const TensorLayout& layout) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage),
      c10::DispatchKeySet(c10::computeDispatchKey(layout.type, at::kStrided, storage.device())),
      c10::scalarTypeToTypeMeta(layout.type));
  view.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(layout.sizes), layout.strides,
                                                    layout.offset);
  return view;
}

bool refuses_pointers(const c10::Storage& storage) {
  return refusal_flag(*storage.unsafeGetStorageImpl());
}

void refuse_pointers(const c10::Storage& storage, bool refuses) {
  if (refuses) {
    storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        "the model reads a value of its frozen part through a pointer, which it did not do at "
        "first, and only that part's features are kept: set `fuse: never`");
  } else {
    refusal_flag(*storage.unsafeGetStorageImpl()) = false;
  }
}

at::Tensor make_placeholder(const TensorLayout& layout, at::Device device) {
  const c10::Storage storage = at::empty({0}, at::TensorOptions(device)).storage();
  storage.set_nbytes(at::detail::computeStorageNbytes(
      layout.sizes, layout.strides, c10::elementSize(layout.type), layout.offset));
  refuse_pointers(storage, true);
  return view_of(storage, layout);
}

void fill_placeholder(const c10::Storage& placeholder, const c10::Storage& values) {
  refuse_pointers(placeholder, false);
  placeholder.set_data_ptr_noswap(pointer_to(values));
}

}  // namespace packrun::worker
