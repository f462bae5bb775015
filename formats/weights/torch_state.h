// How torch.save describes tensors in its pickle. These throw FormatError.
#pragma once

#include "formats/weights/pickle.h"
#include "formats/weights/state_dict.h"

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

bool is_storage(const pickle::Object& object);

/// The device that it was saved from is ignored.
TorchStorage describe_storage(const pickle::Object& storage);

using LoadTensor = std::function<Array(const TorchTensor&)>;

/// Every dictionary of tensors in what torch.save was given, and the state of every whole module.
/// `load` must outlive the result.
std::vector<StateDict> find_state_dicts(const pickle::Value& root, const LoadTensor& load);

}  // namespace packrun::formats
