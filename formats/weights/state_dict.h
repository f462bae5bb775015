// The tensors that a weights file offers, and choosing those that a model wants.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/weights/weights.h"

namespace packrun::formats {

/// A tensor whose data is looked for only if it is wanted. Valid while its file's reader lives.
struct SavedTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::function<Array()> load;
  std::string fault;  ///< why it cannot be read; if set, it has no shape and no `load`
};

/// The tensors of one dictionary in a file.
struct StateDict {
  std::string place;  ///< the keys that lead to it, each followed by a dot; empty for the top
  std::vector<SavedTensor> tensors;
};

/// Picks the dictionary, and the prefix of its names, that fit `wanted` best, and loads from it
/// as read_weights() describes. `dicts` must not be empty. `names` has each wanted tensor's name
/// in the file, or "" where the file leaves it out; if it is empty, they are the model's or peft's.
std::vector<std::optional<Array>> fit_weights(const std::vector<StateDict>& dicts,
                                              const Wanted& wanted,
                                              std::vector<std::string> names = {});

}  // namespace packrun::formats
