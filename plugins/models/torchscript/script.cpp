#include "plugins/models/torchscript/script.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>

#include "formats/archive/zip.h"
#include "formats/mapped_file.h"

namespace packrun::torchscript {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

/// LibTorch's loader verifies no checksum, and trusts what it reads.
void check_archive(const formats::Bytes& file) {
  if (!formats::is_zip(file)) {
    throw formats::FormatError("it is not a TorchScript file, as torch.jit.save writes");
  }
  const formats::ZipArchive zip(file);
  bool is_script = false;
  for (const std::string& name : zip.names()) {
    if (name.ends_with("/models/model.json")) {
      throw formats::FormatError("it is a torch.export file; use the plugin 'exported'");
    }
    is_script = is_script || name.ends_with("/constants.pkl");
    zip.read(name);
  }
  if (!is_script) {
    throw formats::FormatError(
        "it is not a TorchScript file; if torch.save wrote it, give it as the job's 'weights'");
  }
}

jit::Module load(const std::filesystem::path& path) {
  formats::parse_file(path, check_archive);
  return jit::load(path.string(), at::Device(at::kCPU));
}

void visit_nodes(jit::Block& block, const std::function<void(jit::Node&)>& visit) {
  for (jit::Node* node : block.nodes()) {
    visit(*node);
    for (jit::Block* inner : node->blocks()) {
      visit_nodes(*inner, visit);
    }
  }
}

/// The attribute that the node changes in place; empty if there is none.
std::string written_attribute(const jit::Node& node, const c10::FunctionSchema& schema) {
  for (size_t i = 0; i < schema.arguments().size() && i < node.inputs().size(); ++i) {
    const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
    const jit::Node* source = node.input(i)->node();
    if (alias != nullptr && alias->isWrite() && source->kind() == prim::GetAttr) {
      return source->s(c10::attr::name);
    }
  }
  return "";
}

/// Notes the node's constant switches, and turns them off if asked. Returns whether it has any.
bool follow_switches(jit::Node& node, const c10::FunctionSchema& schema, bool switch_off,
                     pytorch::ModeSigns& signs) {
  const auto mean = schema.argumentIndexWithName("running_mean");
  const bool lacks_statistics = mean && node.input(*mean)->mustBeNone();
  bool has_switch = false;
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const auto kind = pytorch::switch_of(schema.arguments()[i].name(), lacks_statistics);
    if (kind == pytorch::Switch::none) {
      continue;
    }
    has_switch = true;
    const std::optional<c10::IValue> value = jit::toIValue(node.input(i));
    if (!value || !value->isScalar()) {
      continue;
    }
    const bool on = value->toScalar().toBool();
    if (on || kind == pytorch::Switch::flag) {
      signs.note_switch(schema.name(), on);
    }
    if (switch_off) {
      const jit::WithInsertPoint before(&node);
      const c10::IValue off = kind == pytorch::Switch::flag ? c10::IValue(false) : c10::IValue(0.0);
      node.replaceInput(i, node.owningGraph()->insertConstant(off));
    }
  }
  return has_switch;
}

/// Reads what tracing has fixed. A trace has no branches, so what is inside one is scripted code,
/// which follows the mode by itself.
pytorch::ModeSigns follow_mode(jit::Graph& graph, bool switch_off) {
  pytorch::ModeSigns signs;
  std::vector<jit::Node*> counters;
  for (jit::Node* node : graph.nodes()) {
    const c10::FunctionSchema* schema = node->kind().is_aten() ? node->maybeSchema() : nullptr;
    if (schema == nullptr || follow_switches(*node, *schema, switch_off, signs)) {
      continue;
    }
    if (node->isNondeterministic()) {
      signs.note_random(schema->name());
    }
    const std::string written = written_attribute(*node, *schema);
    if (pytorch::is_batch_counter(written)) {
      counters.push_back(node);
    } else if (!written.empty()) {
      signs.note_write(written);
    }
  }
  for (jit::Node* counter : switch_off ? counters : std::vector<jit::Node*>()) {
    counter->output()->replaceAllUsesWith(counter->input(0));
    counter->destroy();
  }
  return signs;
}

enum class Recording { unclear, scripted, traced };

/// Scripting keeps a node's Python source. Tracing keeps only a list of files and lines, and
/// nothing for the call of a part. A module that does nothing looks the same either way.
Recording recording_of(const jit::Module& module) {
  bool has_source = false;
  bool has_other_work = false;
  bool calls_function = false;
  for (const jit::Method& method : module.get_methods()) {
    visit_nodes(*method.graph()->block(), [&](const jit::Node& node) {
      const auto original = node.sourceRange().findSourceRangeThatGenerated();
      const auto source = original ? original->source() : nullptr;
      has_source =
          has_source || (source && source->text_str().str().find("def ") != std::string::npos);
      has_other_work = has_other_work || node.kind().is_aten() || node.kind() == prim::CallMethod;
      calls_function = calls_function || node.kind() == prim::CallFunction;
    });
  }
  if (has_source || (calls_function && !has_other_work)) {
    return Recording::scripted;
  }
  return has_other_work ? Recording::traced : Recording::unclear;
}

pytorch::FixedCode fixed_code_of(const jit::Module& root) {
  bool has_trace = recording_of(root) != Recording::scripted;
  bool is_users = false;
  for (const jit::Module& module : root.modules()) {
    const Recording recording = recording_of(module);
    has_trace = has_trace || recording == Recording::traced;
    is_users = is_users || (recording != Recording::scripted && !module.get_methods().empty() &&
                            !module.type()->repr_str().starts_with("__torch__.torch.nn.modules."));
  }
  if (!has_trace) {
    return pytorch::FixedCode::none;
  }
  return is_users ? pytorch::FixedCode::any : pytorch::FixedCode::torch_layers;
}

bool is_loss_key(const jit::Value* key) {
  const std::optional<c10::IValue> value = jit::toIValue(key);
  return value && value->isString() && value->toStringView() == pytorch::kLossName;
}

/// Whether the result is a named tuple or a dict that has "loss" whichever branches are taken.
bool always_returns_loss(const jit::Graph& graph) {
  const jit::Value* result = graph.outputs().front();
  if (const auto tuple = result->type()->cast<c10::TupleType>(); tuple && tuple->schema()) {
    const auto index = tuple->schema()->argumentIndexWithName(pytorch::kLossName);
    return index && tuple->elements()[*index]->kind() == c10::TypeKind::TensorType;
  }
  const auto sets_loss = [&](const jit::Use& use) {
    return use.user->kind() == c10::aten::_set_item && use.user->owningBlock() == graph.block() &&
           is_loss_key(use.user->input(1));
  };
  return std::ranges::any_of(result->uses(), sets_loss) ||
         (result->node()->kind() == prim::DictConstruct &&
          std::ranges::any_of(result->node()->inputs(), is_loss_key));
}

/// A trace names the device that it was made on, and holds plain tensors as constants.
void move_constant(jit::Node& node, at::Device device) {
  if (node.kind() != prim::Constant || !node.hasAttribute(c10::attr::value)) {
    return;
  }
  if (node.output()->type()->kind() == c10::TypeKind::DeviceObjType) {
    node.s_(c10::attr::value, device.str());
  } else if (node.kindOf(c10::attr::value) == jit::AttributeKind::t) {
    // One without axes may be a size, which must stay on the host. Arithmetic takes it from there.
    const at::Tensor tensor = node.t(c10::attr::value);
    if (tensor.dim() > 0) {
      node.t_(c10::attr::value, tensor.to(device));
      node.output()->setType(c10::TensorType::get());
    }
  }
}

}  // namespace

Script::Script(const std::filesystem::path& path) : module(load(path)) {
  const std::optional<jit::Method> method = module.find_method("forward");
  if (!method) {
    throw std::runtime_error("the model has no method 'forward'");
  }
  const auto& arguments = method->function().getSchema().arguments();
  for (size_t i = 1; i < arguments.size(); ++i) {
    inputs.push_back({arguments[i].name(), arguments[i].default_value().has_value()});
  }
  forward = method->graph()->copy();
  jit::Inline(*forward);
  signs = follow_mode(*forward, /*switch_off=*/false);
  signs.fixed_code = fixed_code_of(module);
  signs.hints_at_training = module.hasattr("training") && module.is_training();
  returns_loss = always_returns_loss(*forward);
  visit_nodes(*forward->block(), [&](const jit::Node& node) {
    if (node.kind() == prim::GetAttr && node.s(c10::attr::name) == "training") {
      signs.follows_mode = true;
    }
    if (node.kind() == prim::SetAttr) {
      assigned.emplace(node.input(0)->type().get(), node.s(c10::attr::name));
    }
  });
}

std::shared_ptr<jit::Graph> Script::graph_for(at::Device device, bool switch_off) const {
  std::shared_ptr<jit::Graph> graph = forward->copy();
  if (switch_off) {
    follow_mode(*graph, switch_off);
  }
  visit_nodes(*graph->block(), [&](jit::Node& node) { move_constant(node, device); });
  return graph;
}

}  // namespace packrun::torchscript
