#include "runner/worker/state/shared_memory.h"

#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/library.h>

namespace packrun::worker {

struct SharedCopy {
  c10::Storage storage;
  at::Tensor rounded = {};  ///< all its numbers in bf16, once a compiled step has asked for them
};

namespace {

/// Under a shared tensor. Its deleter tells it from any other pointer.
struct CopyInUse {
  std::shared_ptr<SharedCopy> copy;

  static void drop(void* use) { delete static_cast<CopyInUse*>(use); }
};

/// In bf16. The result must not be written. A job's first step is never captured, so this can wait.
at::Tensor rounded_frozen(const at::Tensor& tensor) {
  if (!is_shared(tensor)) {
    return tensor.to(at::kBFloat16);
  }
  SharedCopy& shared = *static_cast<CopyInUse*>(tensor.storage().data_ptr().get_context())->copy;
  if (!shared.rounded.defined()) {
    shared.rounded = at::empty({0}, tensor.options()).set_(shared.storage).to(at::kBFloat16);
    const c10::impl::VirtualGuardImpl device(tensor.device().type());
    if (!tensor.is_cpu()) {
      device.synchronizeStream(device.getStream(tensor.device()));  // other lanes will read it
    }
  }
  return shared.rounded.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

TORCH_LIBRARY_FRAGMENT(packrun, library) {
  library.def("rounded_frozen(Tensor tensor) -> Tensor", rounded_frozen);
}

}  // namespace

c10::DataPtr pointer_to(const c10::Storage& storage) {
  return {storage.mutable_data(), new c10::Storage(storage),
          [](void* owner) { delete static_cast<c10::Storage*>(owner); }, storage.device()};
}

c10::Storage copy_of(const c10::Storage& storage) {
  return at::empty({0}, at::TensorOptions(storage.device()).dtype(at::kByte))
      .set_(storage)
      .clone()
      .storage();
}

std::shared_ptr<const c10::Storage> SharedMemory::share(const std::string& content,
                                                        const at::Tensor& tensor) {
  const c10::Storage& own = tensor.storage();
  const c10::Device device = own.device();
  std::shared_ptr<SharedCopy> copy = copies_[content].lock();
  if (!copy) {
    copies_[content] = copy = std::make_shared<SharedCopy>(SharedCopy{
        {c10::Storage::use_byte_size_t(), own.nbytes(), own.set_data_ptr({nullptr, device})}});
  }
  own.set_data_ptr_noswap(
      {copy->storage.mutable_data(), new CopyInUse{copy}, CopyInUse::drop, device});
  return {copy, &copy->storage};
}

bool is_shared(const at::Tensor& tensor) {
  // The accessor with checks would throw for a storage that has no numbers.
  return tensor.has_storage() &&
         tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() ==
             CopyInUse::drop;
}

void stop_sharing(const at::Tensor& tensor) {
  if (is_shared(tensor)) {
    const c10::Storage& storage = tensor.storage();
    storage.set_data_ptr_noswap(copy_of(storage).set_data_ptr({nullptr, storage.device()}));
  }
}

}  // namespace packrun::worker
