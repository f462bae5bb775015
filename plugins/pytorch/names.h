// Matching a Python model's arguments and results with packrun's named tensors.
#pragma once

#include <packrun/task.h>

#include <string>
#include <string_view>
#include <vector>

namespace packrun::pytorch {

struct ModelInput {
  std::string name;
  bool has_default = false;
};

/// The field for each input: the one of its name, else the next that no input names. An input with
/// a default takes only a field of its name, else null. Throws if the fields are too few.
std::vector<const sdk::Field*> bind_inputs(const std::vector<ModelInput>& inputs,
                                           const sdk::Task& task);

/// The task with its target as a last input, if a model with `required_inputs` has room for it.
/// Only a model that works out its own loss may be offered the answers.
sdk::Task offering_target(const sdk::Task& task, size_t required_inputs);

/// The name of the output that is a model's own loss.
inline constexpr std::string_view kLossName = "loss";

/// The name of a model's whole result.
inline constexpr std::string_view kOutputName = "output";

/// The name of a dict's or named tuple's member: "logits" at the top, "aux.depth" further in.
std::string member_name(std::string_view parent, std::string_view key);

/// The name of a tuple's or list's item, such as "output.0".
std::string item_name(std::string_view parent, size_t index);

/// Whether a state-dict name is that of the counter that batch norm raises in training.
inline bool is_batch_counter(std::string_view name) {
  return name.ends_with("num_batches_tracked");
}

}  // namespace packrun::pytorch
