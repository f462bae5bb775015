// One copy on the device of tensors that several jobs hold and none changes.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string>

namespace packrun::worker {

/// A pointer to the storage's memory, which keeps it alive.
c10::DataPtr pointer_to(const c10::Storage& storage);

/// A new storage with the same bytes.
c10::Storage copy_of(const c10::Storage& storage);

struct SharedCopy;

/// For the driving thread.
class SharedMemory {
 public:
  /// Puts the one copy of `content` under the tensor and its views. No queued work may use the
  /// tensor. The result must live until the job's lane has finished.
  std::shared_ptr<const c10::Storage> share(const std::string& content, const at::Tensor& tensor);

 private:
  std::map<std::string, std::weak_ptr<SharedCopy>> copies_;
};

bool is_shared(const at::Tensor& tensor);

/// Must come before any write to a tensor that may be shared. Graphs still read the shared copy.
void stop_sharing(const at::Tensor& tensor);

}  // namespace packrun::worker
