#include "runner/worker/running/state_copy.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <set>

#include "runner/worker/state/shared_memory.h"

namespace packrun::worker {

StateCopy::StateCopy(const PluginModel& model, const at::Tensor& sums)
    : sums_(at::empty_like(sums)) {
  const at::Device device = sums.device();
  std::set<const void*> seen;
  for (const at::Tensor& tensor : model.whole_state()) {
    const at::Storage& storage = tensor.storage();
    if (tensor.device() == device && storage.nbytes() > 0 && !is_shared(tensor) &&
        seen.insert(storage.unsafeGetStorageImpl()).second) {
      // Tensors of one type are copied by one kernel.
      const at::ScalarType type = storage.nbytes() % 4 == 0 ? at::kInt : at::kByte;
      originals_.push_back(at::empty({0}, at::TensorOptions(device).dtype(type)).set_(storage));
      copies_.push_back(at::empty_like(originals_.back()));
    }
  }
  originals_.push_back(sums.view(at::kInt));
  copies_.push_back(sums_.view(at::kInt));
}

void StateCopy::take() const {
  at::_foreach_copy_(copies_, originals_);
}

void StateCopy::put_back() const {
  if (const size_t count = copies_.size() - 1; count > 0) {
    at::_foreach_copy_({originals_.data(), count}, {copies_.data(), count});
  }
}

void StateCopy::swap() const {
  for (size_t index = 0; index + 1 < copies_.size(); ++index) {
    std::swap(originals_[index].storage().mutable_data_ptr(),
              copies_[index].storage().mutable_data_ptr());
  }
}

}  // namespace packrun::worker
