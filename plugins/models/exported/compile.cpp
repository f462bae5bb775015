#include <torch/version.h>

#include <algorithm>
#include <map>

#include "plugins/models/exported/plan.h"
#include "plugins/pytorch/names.h"

namespace packrun::exported {
namespace {

/// Whether an operator of the dispatcher reaches past the tensors that it is given: to files, the
/// terminal, settings of the process, autograd's records or unchecked memory.
bool is_forbidden(std::string_view name) {
  static const std::set<std::string_view> names{"from_file",
                                                "_print",
                                                "_backward",
                                                "retain_grad",
                                                "record_stream",
                                                "set",
                                                "set_",
                                                "set_data",
                                                "_reshape_alias",
                                                "_reshape_alias_copy",
                                                "_cufft_clear_plan_cache",
                                                "_cufft_set_plan_cache_max_size"};
  return names.contains(name);
}

/// `target` is as in "aten.add.Tensor". The operators that only TorchScript has, such as
/// aten::save, are not in the dispatcher.
c10::OperatorHandle find_operator(const std::string& target) {
  constexpr std::string_view kNamespace = "aten.";
  const size_t dot = target.rfind('.');
  TORCH_CHECK(target.starts_with(kNamespace) && dot >= kNamespace.size(),
              "only PyTorch's own (aten) operators can run; write that part of the model with "
              "those, or write a plugin");
  const std::string name = target.substr(kNamespace.size(), dot - kNamespace.size());
  const std::string overload = target.substr(dot + 1);
  TORCH_CHECK(!is_forbidden(name),
              "a model may only compute with tensors; take this call out of it");
  const auto op = c10::Dispatcher::singleton().findSchema(
      {"aten::" + name, overload == "default" ? "" : overload});
  TORCH_CHECK(op, "LibTorch " TORCH_VERSION
                  " does not have it; export the model with that version "
                  "of PyTorch");
  return *op;
}

Operand operand_for(const c10::Argument& formal, const Argument* given,
                    const Precision& precision) {
  // The exporter turns cuDNN off while it traces, and records that as if the model had asked.
  if (formal.name().starts_with("cudnn_enable")) {
    return Operand(true);
  }
  // Pinned memory is for the host, and the call may now be for a GPU.
  if (formal.name() == "pin_memory") {
    return Operand(c10::IValue());
  }
  if (given == nullptr) {
    TORCH_CHECK(formal.default_value(), "its argument '", formal.name(), "' is missing");
    return Operand(*formal.default_value());
  }
  if (formal.N() && std::holds_alternative<int64_t>(given->value)) {
    return {{std::vector(*formal.N(), *given)}, formal.type(), precision};
  }
  return {*given, formal.type(), precision};
}

void bind_to_schema(const Call& call, const Precision& precision, Step& step) {
  const c10::FunctionSchema& schema = step.op->schema();
  for (const NamedArgument& given : call.arguments) {
    TORCH_CHECK(schema.argumentIndexWithName(given.name),
                "in LibTorch " TORCH_VERSION " it has no argument '", given.name,
                "'; export the model with that version of PyTorch");
  }
  for (const c10::Argument& formal : schema.arguments()) {
    const auto given = std::ranges::find(call.arguments, formal.name(), &NamedArgument::name);
    step.operands.push_back(
        operand_for(formal, given == call.arguments.end() ? nullptr : &given->argument, precision));
  }
  if (schema.returns().empty()) {
    TORCH_CHECK(std::ranges::all_of(call.results, [](const Result& r) { return r.slots.empty(); }),
                "it has no result");
    step.results.clear();
  }
  TORCH_CHECK(step.results.size() == schema.returns().size(), "its results are miscounted");
}

/// Looks up a call's operator, and puts its arguments in the schema's order, with the defaults
/// that the file leaves out. Throws unless the operator computes with tensors or numbers only.
Step resolve(const Call& call, const Precision& precision) try {
  Step step{.name = call.op, .results = call.results, .context = call.context};
  step.function = find_number_function(call.op);
  if (step.function == nullptr && call.op != kIdentity) {
    step.op = find_operator(call.op);
    bind_to_schema(call, precision, step);
    return step;
  }
  const size_t arity = step.function != nullptr ? step.function->arity : 1;
  TORCH_CHECK(call.arguments.size() == arity && call.results.size() == 1,
              "its arguments or results are miscounted");
  for (const NamedArgument& given : call.arguments) {
    step.operands.emplace_back(given.argument, nullptr, precision);
  }
  return step;
} catch (const c10::Error& error) {
  throw std::runtime_error("the operator " + call.op + " is not supported: " + error.msg());
}

std::vector<Slot> result_slots(const Step& step) {
  std::vector<Slot> slots;
  for (const Result& result : step.results) {
    slots.insert(slots.end(), result.slots.begin(), result.slots.end());
  }
  return slots;
}

/// Whether a result may share the memory of the first operand.
bool may_alias(const Step& step) {
  if (!step.op) {
    return step.function == nullptr;
  }
  const auto& returns = step.op->schema().returns();
  return step.op->hasTag(at::Tag::maybe_aliasing_or_mutating) ||
         step.name == "aten.type_as.default" ||
         (!returns.empty() && returns[0].alias_info() != nullptr);
}

std::vector<Slot> written_slots(const Step& step) {
  std::vector<Slot> slots;
  for (size_t i = 0; step.op && i < step.operands.size(); ++i) {
    const c10::AliasInfo* alias = step.op->schema().arguments()[i].alias_info();
    if (alias != nullptr && alias->isWrite()) {
      std::ranges::copy(step.operands[i].slots(), std::back_inserter(slots));
    }
  }
  return slots;
}

class Compiler {
 public:
  Compiler(const Program& program, const Precision& precision, Mode mode)
      : program_(program), precision_(precision), mode_(mode) {
    for (const StoredTensor& tensor : program.tensors) {
      stored_names_.emplace(tensor.slot, tensor.name);
    }
  }

  Plan compile() && {
    plan_.signs.declared_training = program_.declared_training;
    plan_.signs.fixed_code = program_.origin.only_torch_layers ? pytorch::FixedCode::torch_layers
                                                               : pytorch::FixedCode::any;
    for (const Call& call : program_.calls) {
      Step step = resolve(call, precision_);
      follow_writes(step, follow_switches(step));
      plan_.steps.push_back(std::move(step));
    }
    plan_.signs.hints_at_training = has_frozen_norm_beside_trained_weights();
    loosen_views();
    release_after_last_use();
    return std::move(plan_);
  }

 private:
  /// The input, stored tensor or new value whose memory a slot may share.
  Slot root_of(Slot slot) const {
    const auto found = roots_.find(slot);
    return found == roots_.end() ? slot : found->second;
  }

  /// Notes the step's switches, and turns them off if the mode asks. Returns whether it has any.
  bool follow_switches(Step& step) {
    if (!step.op) {
      return false;
    }
    const Operand* mean = step.operand("running_mean");
    const bool lacks_statistics =
        mean != nullptr ? mean->constant() != nullptr : step.name.ends_with(".no_stats");
    bool has_switch = false;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const auto kind =
          pytorch::switch_of(step.op->schema().arguments()[i].name(), lacks_statistics);
      const c10::IValue* value = step.operands[i].constant();
      if (kind == pytorch::Switch::none || value == nullptr) {
        continue;
      }
      has_switch = true;
      const bool on = value->isNone() || value->toScalar().toBool();
      if (on || kind == pytorch::Switch::flag) {
        plan_.signs.note_switch(step.name, on);
      }
      if (mode_ == Mode::switched_off) {
        step.operands[i] = kind == pytorch::Switch::flag ? Operand(false) : Operand(0.0);
      }
    }
    if (step.name == "aten._native_batch_norm_legit_no_training.default") {
      plan_.signs.note_switch(step.name, false);
    }
    if (!has_switch && step.op->hasTag(at::Tag::nondeterministic_seeded)) {
      plan_.signs.note_random(step.name);
    }
    return has_switch;
  }

  /// Batch norm's own updates end with its switch. Any other update of a stored tensor would let
  /// the validation data into the weights.
  void follow_writes(Step& step, bool has_switch) {
    bool is_bookkeeping = false;
    for (const Slot slot : written_slots(step)) {
      plan_.written.insert(root_of(slot));
      const auto stored = stored_names_.find(root_of(slot));
      if (stored == stored_names_.end() || has_switch) {
        continue;
      }
      is_bookkeeping = pytorch::is_batch_counter(stored->second) || copies_statistics(step);
      if (!is_bookkeeping) {
        plan_.signs.note_write(stored->second);
      }
    }
    const auto sources = step.operands.empty() ? std::vector<Slot>() : step.operands[0].slots();
    for (const Slot slot : result_slots(step)) {
      if (may_alias(step) && !sources.empty()) {
        roots_[slot] = root_of(sources[0]);
      }
      if (has_switch && step.operand("running_mean") != nullptr) {
        statistics_.insert(slot);
      }
    }
    if (is_bookkeeping && mode_ == Mode::switched_off) {
      step.op.reset();
    }
  }

  bool has_frozen_norm_beside_trained_weights() const {
    std::set<Slot> frozen;
    for (const StoredTensor& tensor : program_.tensors) {
      if (tensor.role == Role::parameter && !tensor.requires_grad) {
        frozen.insert(tensor.slot);
      }
    }
    const auto is_frozen_norm = [&](const Step& step) {
      const Operand* weight =
          step.operand("running_mean") != nullptr ? step.operand("weight") : nullptr;
      return weight != nullptr && !weight->slots().empty() && frozen.contains(weight->slots()[0]);
    };
    return std::ranges::any_of(program_.tensors, &StoredTensor::requires_grad) &&
           std::ranges::any_of(plan_.steps, is_frozen_norm);
  }

  bool copies_statistics(const Step& step) const {
    const auto sources =
        step.name == "aten.copy_.default" ? step.operands[1].slots() : std::vector<Slot>();
    return !sources.empty() && statistics_.contains(sources[0]);
  }

  /// The exporter drops a contiguous() and makes a reshape a view wherever the strides of its own
  /// device allow, and attention on a GPU has other strides. A reshape copies only if it must,
  /// which is harmless unless something writes to that memory.
  void loosen_views() {
    const auto reshape = c10::Dispatcher::singleton().findSchemaOrThrow("aten::reshape", "");
    std::set<Slot> written_later;
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      if (step->name == "aten.view.default" || step->name == "aten._unsafe_view.default") {
        const auto sources = step->operands[0].slots();
        if (!sources.empty() && !written_later.contains(root_of(sources[0]))) {
          step->op = reshape;
        }
      }
      for (const Slot slot : written_slots(*step)) {
        written_later.insert(root_of(slot));
      }
    }
  }

  void release_after_last_use() {
    std::set<Slot> needed;
    for (const Output& output : program_.outputs) {
      needed.insert(output.slot);
    }
    for (auto step = plan_.steps.rbegin(); step != plan_.steps.rend(); ++step) {
      std::vector<Slot> used = result_slots(*step);
      for (const Operand& operand : step->operands) {
        std::ranges::copy(operand.slots(), std::back_inserter(used));
      }
      if (step->context.condition) {
        used.push_back(*step->context.condition);
      }
      std::ranges::copy_if(used, std::back_inserter(step->released),
                           [&](Slot slot) { return needed.insert(slot).second; });
    }
  }

  const Program& program_;
  const Precision& precision_;
  Mode mode_;
  Plan plan_;
  std::map<Slot, std::string> stored_names_;
  std::map<Slot, Slot> roots_;
  std::set<Slot> statistics_;  ///< the results of batch norms
};

}  // namespace

const Operand* Step::operand(std::string_view argument) const {
  const auto index = op ? op->schema().argumentIndexWithName(argument) : std::nullopt;
  return index ? &operands[*index] : nullptr;
}

Plan compile(const Program& program, const Precision& precision, Mode mode) {
  return Compiler(program, precision, mode).compile();
}

}  // namespace packrun::exported
