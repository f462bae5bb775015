#include "plugins/models/exported/model_reader.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "plugins/models/exported/graph_reader.h"
#include "plugins/pytorch/names.h"

namespace packrun::exported {
namespace {

constexpr int64_t kSchemaMajor = 8;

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

/// What the exporter's notes on a graph tell of the Python code that it came from.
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

Dimension read_dimension(const Json& json, const Json& ranges) {
  const Union size(json);
  if (size.tag == "as_int") {
    return {integer_of(size.value), integer_of(size.value)};
  }
  // A plain symbol is written "Symbol('s77', positive=True, integer=True)".
  constexpr std::string_view kStart = "Symbol('";
  const std::string& expression = text_of(size.value.at("expr_str"));
  if (!expression.starts_with(kStart)) {
    return {};
  }
  Dimension dimension;
  dimension.symbol =
      expression.substr(kStart.size(), expression.find('\'', kStart.size()) - kStart.size());
  if (const auto range = ranges.find(dimension.symbol); range != ranges.end()) {
    // The exporter assumes at least 2 of every dynamic size. PyTorch too lets a smaller one in.
    if (const Json& least = range->at("min_val"); !least.is_null() && integer_of(least) > 2) {
      dimension.least = integer_of(least);
    }
    if (const Json& most = range->at("max_val"); !most.is_null()) {
      dimension.most = integer_of(most);
    }
  }
  return dimension;
}

/// The keys of a dict or the fields of a named tuple or dataclass; none for a tuple or a list.
std::vector<std::string> keys_of(const Json& tree, const Json& module) {
  const Json& context = tree.at("context");
  if (!context.is_string()) {
    return {};
  }
  const Json parsed = Json::parse(text_of(context), nullptr, /*allow_exceptions=*/false);
  const Json* keys = &parsed;
  if (tree.at("type") == "collections.namedtuple") {
    keys = &module.at("treespec_namedtuple_fields").at(text_of(context)).at("field_names");
  } else if (parsed.is_array() && !parsed.empty() && parsed.front().is_array()) {
    keys = &parsed.front();
  }
  std::vector<std::string> names;
  if (keys->is_array()) {
    for (const Json& key : *keys) {
      if (key.is_primitive()) {
        names.push_back(key.is_string() ? text_of(key) : key.dump());
      }
    }
  }
  return names;
}

void name_leaves(const Json& tree, const std::string& name, const Json& module, int depth,
                 std::vector<std::string>& names) {
  constexpr size_t kMaxNameLength = 1024;
  require(depth < kMaxNesting && name.size() < kMaxNameLength, "its outputs are nested too deeply");
  if (tree.at("type").is_null()) {
    names.push_back(name);
    return;
  }
  const auto& children = items_of(tree.at("children_spec"));
  const auto keys = keys_of(tree, module);
  for (size_t i = 0; i < children.size(); ++i) {
    const std::string child = keys.size() == children.size() ? pytorch::member_name(name, keys[i])
                                                             : pytorch::item_name(name, i);
    name_leaves(children[i], child, module, depth + 1, names);
  }
}

class ModelReader {
 public:
  ModelReader(const Json& model, Program& program)
      : model_(model), module_(model.at("graph_module")), program_(program) {
    for (StoredTensor& tensor : program.tensors) {
      tensors_.emplace(tensor.name, &tensor);
    }
  }

  void read() {
    const Json& signature = module_.at("signature");
    const auto& output_specs = items_of(signature.at("output_specs"));
    for (const Json& spec : items_of(signature.at("input_specs"))) {
      read_input(Union(spec));
    }
    shield_updated_tensors(output_specs);
    const auto outputs = read_graph(module_.at("graph"), scope_, program_);
    require(outputs.size() == output_specs.size(), "it is damaged: its outputs are miscounted");
    read_outputs(output_specs, outputs);
    if (const auto guards = model_.find("guards_code"); guards != model_.end()) {
      for (const Json& guard : items_of(*guards)) {
        program_.guards.push_back(text_of(guard));
      }
    }
  }

 private:
  /// The tensor that the spec of a parameter, buffer or constant names.
  StoredTensor& tensor_in(const Json& spec, const std::string& kind) const {
    const std::string& name = text_of(spec.at(kind + "_name"));
    const auto found = tensors_.find(name);
    require(found != tensors_.end(), "it is damaged: the tensor '" + name + "' is missing");
    return *found->second;
  }

  /// The tensor that an output is the new value of, after run_decompositions(); else null.
  const StoredTensor* updated_by(const Union& spec) const {
    if (spec.tag != "buffer_mutation" && spec.tag != "parameter_mutation") {
      return nullptr;
    }
    return &tensor_in(spec.value, spec.tag.substr(0, spec.tag.find('_')));
  }

  void read_input(const Union& spec) {
    if (spec.tag == "parameter" || spec.tag == "buffer" || spec.tag == "tensor_constant") {
      StoredTensor& tensor = tensor_in(spec.value, spec.tag);
      if (spec.tag == "buffer" && !spec.value.at("persistent").get<bool>()) {
        tensor.role = Role::unsaved_buffer;
      }
      scope_[text_of(spec.value.at("arg").at("name"))] = tensor.slot;
    } else if (spec.tag == "user_input") {
      read_user_input(Union(spec.value.at("arg")));
    } else {
      require(spec.tag == "constant_input",
              "the model has an input of kind '" + spec.tag + "', and only tensors are supported");
    }
  }

  void read_user_input(const Union& argument) {
    if (argument.tag == "as_none") {
      return;
    }
    require(argument.tag == "as_tensor",
            "the model takes a number that was exported as dynamic; export it as a constant");
    const std::string& name = text_of(argument.value.at("name"));
    const Json& meta = module_.at("graph").at("tensor_values").at(name);
    require(!scope_.contains(name), "it is damaged: two inputs are named '" + name + "'");
    Input input{name, program_.new_slot(), TypeCode{integer_of(meta.at("dtype"))}};
    for (const Json& size : items_of(meta.at("sizes"))) {
      input.shape.push_back(read_dimension(size, model_.at("range_constraints")));
    }
    scope_[name] = input.slot;
    program_.inputs.push_back(std::move(input));
  }

  /// Autograd may need the old value of a tensor that the program ends by overwriting.
  void shield_updated_tensors(const Json::array_t& output_specs) {
    std::map<Slot, Slot> copies;
    for (const Json& spec : output_specs) {
      const StoredTensor* tensor = updated_by(Union(spec));
      if (tensor != nullptr && !pytorch::is_batch_counter(tensor->name)) {
        copies[tensor->slot] =
            append_call(program_, "aten.clone.default", {{"self", {tensor->slot}}});
      }
    }
    for (auto& [name, slot] : scope_) {
      if (const auto copy = copies.find(slot); copy != copies.end()) {
        slot = copy->second;
      }
    }
  }

  void read_outputs(const Json::array_t& specs, const std::vector<Argument>& outputs) {
    const Json& call = module_.at("module_call_graph").at(0).at("signature");
    std::vector<std::string> names;
    name_leaves(Json::parse(text_of(call.at("out_spec"))).at(1), std::string(pytorch::kOutputName),
                module_, 0, names);
    size_t leaf = 0;
    for (size_t i = 0; i < specs.size(); ++i) {
      const Union spec(specs[i]);
      if (const StoredTensor* tensor = updated_by(spec)) {
        append_call(program_, "aten.copy_.default", {{"self", {tensor->slot}}, {"src", outputs[i]}},
                    {.grad_enabled = false});
      } else if (spec.tag == "user_output") {
        require(leaf < names.size(), "it is damaged: its outputs are miscounted");
        const Slot* slot = std::get_if<Slot>(&outputs[i].value);
        if (slot != nullptr && spec.value.at("arg").contains("as_tensor")) {
          const std::string& value = text_of(spec.value.at("arg").at("as_tensor").at("name"));
          const Json& meta = module_.at("graph").at("tensor_values").at(value);
          program_.outputs.push_back({names[leaf], *slot, items_of(meta.at("sizes")).empty(),
                                      TypeCode{integer_of(meta.at("dtype"))}});
        }
        ++leaf;
      } else {
        require(spec.tag == "user_input_mutation",
                "the model has an output of kind '" + spec.tag + "', which is not supported");
      }
    }
    require(!program_.outputs.empty(), "the model returns no tensor");
  }

  const Json& model_;
  const Json& module_;
  Program& program_;
  std::map<std::string_view, StoredTensor*> tensors_;
  Scope scope_;
};

}  // namespace

void read_model(const Json& model, Program& program) {
  const int64_t major = integer_of(model.at("schema_version").at("major"));
  require(major == kSchemaMajor, "its schema has version " + std::to_string(major) +
                                     ", and packrun reads version " + std::to_string(kSchemaMajor) +
                                     "; export the model with PyTorch 2.10 to 2.14");
  ModelReader(model, program).read();
  program.origin = read_origin(model);
}

}  // namespace packrun::exported
