// Tensors that have a shape and no numbers yet.
#pragma once

#include <ATen/core/Tensor.h>

#include <compare>
#include <vector>

namespace packrun::worker {

/// Where a tensor's numbers lie in its storage.
struct TensorLayout {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  at::ScalarType type = at::kFloat;

  auto operator<=>(const TensorLayout&) const = default;
};

TensorLayout layout_of(const at::Tensor& tensor);
at::Tensor view_of(const c10::Storage& storage, const TensorLayout& layout);

/// While that is set, whatever asks for a pointer to the storage's numbers gets an exception.
void refuse_pointers(const c10::Storage& storage, bool refuses);
bool refuses_pointers(const c10::Storage& storage);

/// It refuses pointers, but views of it can be made.
at::Tensor make_placeholder(const TensorLayout& layout, at::Device device);
/// Gives a placeholder and all its views that memory.
void fill_placeholder(const c10::Storage& placeholder, const c10::Storage& values);

}  // namespace packrun::worker
