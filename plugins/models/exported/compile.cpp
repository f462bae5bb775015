#include <algorithm>
#include <map>

#include "plugins/models/exported/operators.h"
#include "plugins/models/exported/plan.h"
#include "plugins/models/exported/recurrent.h"
#include "plugins/pytorch/names.h"

namespace packrun::exported {
namespace {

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
      step.avoids_cudnn = needs_own_dropout(step);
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

Plan compile(const Program& program, const Precision& precision, Mode mode) {
  return Compiler(program, precision, mode).compile();
}

}  // namespace packrun::exported
