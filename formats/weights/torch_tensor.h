// How torch.save describes a tensor in its pickle. These throw FormatError.
#pragma once

#include "formats/arrays/array.h"
#include "formats/weights/pickle.h"

namespace packrun::formats {

/// The block of elements that one or more tensors view.
struct TorchStorage {
  std::string_view key;
  ElementType type = ElementType::uint8;
};

struct TorchTensor {
  TorchStorage storage;
  ElementType type = ElementType::uint8;
  int64_t offset = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

/// Whether it is a tensor or a parameter of any kind, even one that cannot be read.
bool is_tensor(const pickle::Object& object);

TorchTensor describe_tensor(const pickle::Object& tensor);

bool is_storage(const pickle::Object& object);

/// The device that it was saved from is ignored.
TorchStorage describe_storage(const pickle::Object& storage);

}  // namespace packrun::formats
