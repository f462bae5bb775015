#include "plugins/pytorch/names.h"

#include <algorithm>

namespace packrun::pytorch {
namespace {

template <typename Named>
std::string list_names(const std::vector<Named>& items) {
  std::string text;
  for (const Named& item : items) {
    text += (text.empty() ? "'" : ", '") + item.name + "'";
  }
  return text;
}

}  // namespace

std::vector<const sdk::Field*> bind_inputs(const std::vector<ModelInput>& inputs,
                                           const sdk::Task& task) {
  std::vector<const sdk::Field*> bound;
  for (const ModelInput& input : inputs) {
    const auto field = std::ranges::find(task.inputs, input.name, &sdk::Field::name);
    bound.push_back(field == task.inputs.end() ? nullptr : &*field);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (bound[i] != nullptr || inputs[i].has_default) {
      continue;
    }
    const auto unused = std::ranges::find_if(task.inputs, [&](const sdk::Field& field) {
      return std::ranges::find(bound, &field) == bound.end();
    });
    if (unused == task.inputs.end()) {
      throw std::runtime_error("the dataset has nothing for the model's input '" + inputs[i].name +
                               "': the model takes " + list_names(inputs) +
                               ", and the dataset gives " + list_names(task.inputs));
    }
    bound[i] = &*unused;
  }
  return bound;
}

sdk::Task offering_target(const sdk::Task& task, size_t required_inputs) {
  sdk::Task offer = task;
  if (task.target && required_inputs > task.inputs.size()) {
    offer.inputs.push_back(*task.target);
  }
  return offer;
}

std::string member_name(std::string_view parent, std::string_view key) {
  return (parent == kOutputName ? "" : std::string(parent) + ".") + std::string(key);
}

std::string item_name(std::string_view parent, size_t index) {
  return std::string(parent) + "." + std::to_string(index);
}

}  // namespace packrun::pytorch
