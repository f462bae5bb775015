#include "runner/worker/state/shared_memory.h"

#include <ATen/ops/empty.h>

namespace packrun::worker {
namespace {

/// Under a shared tensor. Its deleter tells it from any other pointer.
struct SharedCopy {
  std::shared_ptr<const c10::Storage> storage;

  static void drop(void* copy) { delete static_cast<SharedCopy*>(copy); }
};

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
  std::shared_ptr<const c10::Storage> copy = copies_[content].lock();
  if (!copy) {
    copies_[content] = copy = std::make_shared<const c10::Storage>(
        c10::Storage::use_byte_size_t(), own.nbytes(), own.set_data_ptr({nullptr, device}));
  }
  own.set_data_ptr_noswap({copy->mutable_data(), new SharedCopy{copy}, SharedCopy::drop, device});
  return copy;
}

bool is_shared(const at::Tensor& tensor) {
  // The accessor with checks would throw for a storage that has no numbers.
  return tensor.has_storage() &&
         tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() ==
             SharedCopy::drop;
}

void stop_sharing(const at::Tensor& tensor) {
  if (is_shared(tensor)) {
    const c10::Storage& storage = tensor.storage();
    storage.set_data_ptr_noswap(copy_of(storage).set_data_ptr({nullptr, storage.device()}));
  }
}

}  // namespace packrun::worker
