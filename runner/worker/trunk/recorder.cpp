#include "runner/worker/trunk/recorder.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace packrun::worker {
namespace {

/// Attention and recurrent layers count as random whatever their dropout is.
bool has_no_dropout(const OperatorCall& call) {
  const c10::IValue* share = call.argument("dropout_p");
  share = share != nullptr ? share : call.argument("dropout");
  return share != nullptr && share->isDouble() && share->toDouble() == 0;
}

bool writes_only_self(const c10::FunctionSchema& schema) {
  const std::vector<c10::Argument>& arguments = schema.arguments();
  return schema.returns().size() == 1 && arguments.front().alias_info() != nullptr &&
         arguments.front().type()->kind() == c10::TypeKind::TensorType &&
         std::none_of(arguments.begin() + 1, arguments.end(),
                      std::mem_fn(&c10::Argument::alias_info));
}

/// Whether its results follow from its arguments, and their shapes from the arguments' shapes.
bool is_function(const OperatorCall& call) {
  const c10::OperatorHandle& op = call.op();
  const c10::FunctionSchema& schema = op.schema();
  bool has_fixed_shape = !op.hasTag(at::Tag::dynamic_output_shape);
  if (schema.name() == "aten::index") {
    has_fixed_shape = std::ranges::none_of(call.arguments()[1].toListRef(), [](const auto& index) {
      return index.isTensor() && index.toTensor().defined() && index.toTensor().element_size() == 1;
    });
  }
  return has_fixed_shape && schema.name().starts_with("aten::") && !schema.returns().empty() &&
         !op.hasTag(at::Tag::data_dependent_output) && !op.hasTag(at::Tag::inplace_view) &&
         (!op.hasTag(at::Tag::nondeterministic_seeded) || has_no_dropout(call)) &&
         !call.takes_statistics() &&
         (schema.is_mutable() ? writes_only_self(schema)
                              : schema.returns().front().alias_info() == nullptr);
}

/// So that a recording holds no memory on the device.
c10::Stack with_stand_ins(c10::ArrayRef<c10::IValue> values) {
  c10::Stack kept;
  for (const c10::IValue& value : values) {
    kept.push_back(with_each_tensor(value, [](const at::Tensor&) { return at::empty({0}); }));
  }
  return kept;
}

}  // namespace

Recorder::Recorder(ValuesInMemory frozen, size_t state_size, const sdk::Tensors& batch)
    : device_(batch.first().device()),
      recording_{.rows = batch.first().size(0), .first_field = state_size},
      memory_(std::move(frozen)) {
  recording_.values.resize(state_size, {.uses_frozen = true});
  for (const sdk::NamedTensor& field : batch) {
    memory_.set(field.tensor, recording_.values.size());
    recording_.values.push_back({.layout = layout_of(field.tensor), .uses_batch = true});
  }
}

void Recorder::handle(const OperatorCall& call) {
  if (only_allocates(call)) {
    call.run();
    return;
  }
  std::vector<Operand> operands;
  bool is_fixed = is_function(call) && !mixes_samples(call);
  bool uses_batch = false;
  call.for_each_tensor([&](const at::Tensor& tensor, bool is_written) {
    const std::optional<size_t> value = memory_.find(tensor);
    if (value && is_written && *value < recording_.first_field) {
      written_.insert(*value);
      is_fixed = false;
    }
    is_fixed = is_fixed && value && is_plain(tensor);
    if (is_fixed) {
      operands.push_back({*value, layout_of(tensor)});
      uses_batch = uses_batch || recording_.values[*value].uses_batch;
    }
  });
  const std::string signature = is_fixed ? Recording::signature_of(call, operands) : "";
  c10::Stack arguments = with_stand_ins(call.arguments());
  if (!is_fixed) {
    note_uses(call);
  }
  const c10::ArrayRef<c10::IValue> results = call.run();
  if (!results.empty() && results.front().isTensor() && results.front().toTensor().defined()) {
    all_elements_ += results.front().toTensor().numel();
  }
  if (is_fixed && (call.op().schema().is_mutable() || can_keep(call, results, uses_batch))) {
    add({call.op(), std::move(arguments), std::move(operands)}, signature, results);
  } else if (is_fixed) {
    std::ranges::for_each(operands, [&](const Operand& operand) { note_use(operand); });
  }
}

/// Whether it is told to work along the batch's axis, as a sum, a softmax or a roll may be.
bool Recorder::mixes_samples(const OperatorCall& call) const {
  const c10::IValue* named = call.argument("dim");
  named = named != nullptr ? named : call.argument("dims");
  if (named == nullptr || recording_.rows == 1 || !(named->isInt() || named->isIntList())) {
    return false;
  }
  const std::vector<int64_t> axes =
      named->isInt() ? std::vector<int64_t>{named->toInt()} : named->toIntVector();
  bool mixes = false;
  // Only of the first argument, since the others may be indices into a frozen table.
  with_each_tensor(call.arguments().front(), [&](const at::Tensor& tensor) {
    const std::optional<size_t> value = memory_.find(tensor);
    mixes = mixes || (value && recording_.values[*value].uses_batch && tensor.dim() > 0 &&
                      tensor.size(0) == recording_.rows &&
                      std::ranges::any_of(
                          axes, [&](int64_t axis) { return axis == 0 || axis == -tensor.dim(); }));
    return tensor;
  });
  return mixes && call.op().schema().name() != "aten::stack";
}

bool Recorder::can_keep(const OperatorCall& call, c10::ArrayRef<c10::IValue> results,
                        bool uses_batch) const {
  if (!results.front().isTensor() || !results.front().toTensor().defined()) {
    return false;
  }
  const at::Tensor& first = results.front().toTensor();
  bool can = is_plain(first) && first.device() == device_ && first.storage_offset() == 0 &&
             (!uses_batch || std::ranges::any_of(first.sizes(), [&](int64_t size) {
               return size % recording_.rows == 0;
             }));
  for (const c10::IValue& result : results) {
    // Attention also returns sizes, and what its backward pass needs of the generator.
    can = can && (result.isTensor() || has_no_dropout(call));
    with_each_tensor(result, [&](const at::Tensor& tensor) {
      can = can && is_plain(tensor) && !memory_.find(tensor);
      return tensor;
    });
  }
  return can;
}

void Recorder::add(Recording::Call call, const std::string& signature,
                   c10::ArrayRef<c10::IValue> results) {
  const bool is_in_place = call.op.schema().is_mutable();
  const auto [known, is_new] =
      recording_.calls_by_signature.try_emplace(signature, recording_.calls.size());
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& result : results) {
    with_each_tensor(result,
                     [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  }
  if (is_new) {
    Recording::Value made{.call = known->second};
    for (const Operand& operand : call.operands) {
      made.uses_batch = made.uses_batch || recording_.values[operand.value].uses_batch;
      made.uses_frozen = made.uses_frozen || recording_.values[operand.value].uses_frozen;
    }
    for (const at::Tensor& tensor : tensors) {
      made.layout =
          is_in_place ? recording_.values[call.operands.front().value].layout : layout_of(tensor);
      call.values.push_back(recording_.values.size());
      recording_.values.push_back(made);
    }
    call.results = is_in_place ? c10::Stack() : with_stand_ins(results);
    recording_.calls.push_back(std::move(call));
  }
  for (size_t index = 0; index < tensors.size(); ++index) {
    memory_.set(tensors[index], recording_.calls[known->second].values.at(index));
  }
}

void Recorder::note_use(const Operand& operand) {
  std::vector<Recording::Feature>& features = recording_.features;
  if (recording_.values[operand.value].is_of_trunk() &&
      std::ranges::find(features, operand, &Recording::Feature::operand) == features.end()) {
    features.push_back({operand});
  }
}

/// As SkippingPass will serve a call that it does not skip.
void Recorder::note_uses(const OperatorCall& call) {
  call.for_each_tensor([&](const at::Tensor& tensor, bool is_written) {
    const std::optional<size_t> value = memory_.find(tensor);
    if (value && *value >= recording_.first_field && needs_whole(call, tensor, is_written)) {
      note_use({*value, recording_.values[*value].layout});
      memory_.erase(tensor);
    }
  });
  call.for_each_tensor([&](const at::Tensor& tensor, bool /*is_written*/) {
    if (const std::optional<size_t> value = memory_.find(tensor); value && is_plain(tensor)) {
      note_use({*value, layout_of(tensor)});
    }
  });
}

Recording Recorder::finish() {
  for (const auto& [value, storage] : memory_.living()) {
    note_use({value, recording_.values[value].layout});
  }
  std::vector<size_t> of_trunk;
  for (size_t value = 0; value < recording_.values.size(); ++value) {
    if (recording_.values[value].is_of_trunk()) {
      of_trunk.push_back(value);
    }
  }
  recording_.is_skipped = recording_.needed_for(of_trunk);
  for (Recording::Call& call : recording_.calls) {
    call.is_skipped = std::ranges::any_of(
        call.values, [&](size_t value) { return recording_.is_skipped[value]; });
    if (call.is_skipped) {
      skipped_elements_ += c10::multiply_integers(recording_.values[call.values[0]].layout.sizes);
    }
  }
  return std::move(recording_);
}

double Recorder::skipped_share() const {
  return static_cast<double>(skipped_elements_) / static_cast<double>(all_elements_ + 1);
}

}  // namespace packrun::worker
