#pragma once

#include "formats/weights/pickle.h"
#include "formats/weights/state_dict.h"
#include "formats/weights/torch_tensor.h"

namespace packrun::formats {

using LoadTensor = std::function<Array(const TorchTensor&)>;

/// Every dictionary of tensors in what torch.save was given, and the state of every whole module.
/// `load` must outlive the result. Throws FormatError.
std::vector<StateDict> find_state_dicts(const pickle::Value& root, const LoadTensor& load);

}  // namespace packrun::formats
