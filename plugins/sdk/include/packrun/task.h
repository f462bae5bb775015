// What a model is told about the data and the job that it is built for.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace packrun::sdk {

/// One tensor of a batch. It arrives as float32, or as int64 if it holds ids or labels.
struct Field {
  std::string name;
  std::vector<int64_t> shape;  ///< of one sample, without the batch dimension
  int64_t value_count = 0;     ///< 0 for float32; for int64, one more than the largest value

  bool is_integer() const { return value_count > 0; }
  int64_t numel() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }
};

struct Task {
  std::vector<Field> inputs;         ///< every field but the target, in the dataset's order
  std::optional<Field> target;       ///< the field "y"
  int64_t classes = 0;               ///< 0 unless the target holds class labels
  bool trains = false;               ///< whether the model will run in training mode
  bool evaluates = false;            ///< whether it will run in evaluation mode
  std::vector<int64_t> batch_sizes;  ///< each size that will occur
  bool may_fuse = true;              ///< false under `fuse: never`

  const Field& input(std::string_view name = "x") const {
    for (const Field& field : inputs) {
      if (field.name == name) {
        return field;
      }
    }
    throw std::runtime_error("the model needs an input '" + std::string(name) +
                             "', which the dataset does not have");
  }

  /// How many numbers to predict for a sample: one for each class, or for each target value.
  int64_t output_size() const {
    if (classes == 0 && !target) {
      throw std::runtime_error(
          "the model takes its output size from 'y', and the data has none: give the dataset one, "
          "or 'target: input'");
    }
    return classes > 0 ? classes : target->numel();
  }
};

}  // namespace packrun::sdk
