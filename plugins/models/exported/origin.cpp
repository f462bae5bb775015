#include "plugins/models/exported/origin.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace packrun::exported {
namespace {

std::string metadata_of(const Json& node, const char* name) {
  const auto metadata = node.find("metadata");
  return metadata != node.end() && metadata->contains(name) ? text_of(metadata->at(name)) : "";
}

/// The class of each module that called an operator, by the module's dotted name.
std::map<std::string, std::string> calling_modules(const Json::array_t& nodes) {
  std::map<std::string, std::string> classes;
  for (const Json& node : nodes) {
    std::istringstream stack(metadata_of(node, "nn_module_stack"));
    // An entry reads "KEY,NAME,CLASS". The exporter's own operators have a placeholder.
    for (std::string entry; std::getline(stack, entry, ';');) {
      const size_t name = entry.find(',') + 1;
      const size_t type = entry.rfind(',') + 1;
      if (name < type && !entry.starts_with("_empty_nn_module_stack")) {
        classes[entry.substr(name, type - 1 - name)] = entry.substr(type);
      }
    }
  }
  return classes;
}

bool has_only_torch_layers(const Json& module) {
  const auto classes = calling_modules(items_of(module.at("graph").at("nodes")));
  const auto is_torch_layer = [](const auto& caller) {
    return caller.second.starts_with("torch.nn.modules.");
  };
  // A module that called nothing may be the user's, and do something in the other mode. Inside
  // a layer such as attention it is only a holder of weights.
  const auto is_accounted_for = [&](const Json& entry) {
    const std::string& name = text_of(entry.at("fqn"));
    const size_t dot = name.rfind('.');
    const auto parent = classes.find(dot == std::string::npos ? "" : name.substr(0, dot));
    return classes.contains(name) ||
           (parent != classes.end() && parent->second.ends_with(".MultiheadAttention"));
  };
  return std::ranges::all_of(classes, is_torch_layer) &&
         std::ranges::all_of(items_of(module.at("module_call_graph")), is_accounted_for);
}

}  // namespace

Origin read_origin(const Json& model) {
  const Json& module = model.at("graph_module");
  const auto is_training_dialect = [](const Json& name) { return text_of(name) == "TRAINING"; };
  const auto applies_function = [](const Json& node) {
    return metadata_of(node, "stack_trace").find(".apply(") != std::string::npos;
  };
  return {
      .only_torch_layers = has_only_torch_layers(module),
      .decomposed = std::ranges::none_of(items_of(model.at("verifiers")), is_training_dialect),
      .applies_function =
          std::ranges::any_of(items_of(module.at("graph").at("nodes")), applies_function),
  };
}

}  // namespace packrun::exported
