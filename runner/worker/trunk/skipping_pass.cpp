#include "runner/worker/trunk/skipping_pass.h"

#include <algorithm>

#include "runner/worker/plan/data_description.h"

namespace packrun::worker {

SkippingPass::SkippingPass(const Recording& recording, const ValuesInMemory& frozen,
                           Recording::Sources sources, Features features, at::Device device)
    : recording_(&recording),
      frozen_(&frozen),
      sources_(std::move(sources)),
      features_(std::move(features)),
      device_(device) {}

sdk::Tensors SkippingPass::forward(sdk::Tensors& batch, bool is_read_later,
                                   const std::function<sdk::Tensors(const sdk::Tensors&)>& model) {
  sdk::Tensors given;
  sdk::Tensors left;
  size_t value = recording_->first_field;
  for (const auto& [name, tensor] : batch) {
    const TensorLayout& layout = recording_->values[value].layout;
    if (!recording_->is_skipped[value]) {
      given.add(name, tensor);
      left.add(name, tensor);
    } else if (is_read_later || name == kTargetName) {
      const at::Tensor field = view_of(sources_(value), layout);
      placeholders_.set(field, value);
      given.add(name, field);
      left.add(name, field);
    } else {
      given.add(name, placeholder_for(value));
      left.add(name, make_placeholder(layout, device_));
    }
    ++value;
  }
  batch = std::move(left);
  sdk::Tensors outputs = model(given);
  given = {};
  finish();
  return outputs;
}

void SkippingPass::handle(const OperatorCall& call) {
  if (is_finished_ || only_allocates(call)) {
    call.run();
    return;
  }
  if (skip(call)) {
    return;
  }
  call.for_each_tensor([&](const at::Tensor& tensor, bool is_written) {
    const std::optional<size_t> value = placeholders_.find(tensor);
    if (value && needs_whole(call, tensor, is_written)) {
      fill(tensor.storage(), *value);
      placeholders_.erase(tensor);
    }
  });
  call.change_tensors([&](const at::Tensor& tensor) {
    const std::optional<size_t> value = placeholders_.find(tensor);
    if (!value || !refuses_pointers(tensor.storage())) {
      return tensor;
    }
    const Operand operand{*value, layout_of(tensor)};
    at::Tensor& known = read_[operand];
    return known = known.defined() ? known : true_value(operand);
  });
  call.run();
}

bool SkippingPass::skip(const OperatorCall& call) {
  std::vector<Operand> operands;
  bool is_known = true;
  call.for_each_tensor([&](const at::Tensor& tensor, bool /*is_written*/) {
    std::optional<size_t> value = placeholders_.find(tensor);
    value = value ? value : frozen_->find(tensor);
    is_known = is_known && value && is_plain(tensor);
    if (is_known) {
      operands.push_back({*value, layout_of(tensor)});
    }
  });
  const auto& calls = recording_->calls_by_signature;
  const auto found = is_known ? calls.find(Recording::signature_of(call, operands)) : calls.end();
  if (found == calls.end() || !recording_->calls[found->second].is_skipped) {
    return false;
  }
  const Recording::Call& recorded = recording_->calls[found->second];
  // A true field that is only laid out anew stays true, since Python may be about to get it.
  if (call.op().schema().name() == "aten::clone" &&
      operands.front().value >= recording_->first_field &&
      !recording_->values[operands.front().value].call &&
      !refuses_pointers(call.arguments().front().toTensor().storage())) {
    placeholders_.set(call.run().front().toTensor(), recorded.values.front());
    return true;
  }
  c10::Stack results;
  auto value = recorded.values.begin();
  if (recorded.is_in_place()) {
    results.push_back(call.arguments().front());
    placeholders_.set(results.front().toTensor(), *value);
    refuse_pointers(results.front().toTensor().storage(), true);
  }
  for (const c10::IValue& result : recorded.results) {
    results.push_back(
        with_each_tensor(result, [&](const at::Tensor&) { return placeholder_for(*value++); }));
  }
  call.skip(std::move(results));
  return true;
}

at::Tensor SkippingPass::placeholder_for(size_t value) {
  const auto plainly = run_operators_plainly();
  at::Tensor placeholder = make_placeholder(recording_->values[value].layout, device_);
  placeholders_.set(placeholder, value);
  return placeholder;
}

at::Tensor SkippingPass::true_value(const Operand& operand) {
  const auto plainly = run_operators_plainly();
  const std::vector<Recording::Feature>& features = recording_->features;
  const auto feature = std::ranges::find(features, operand, &Recording::Feature::operand);
  if (feature != features.end()) {
    return feature->laid_out(features_(feature - features.begin()));
  }
  has_departed_ = has_departed_ || recording_->values[operand.value].is_of_trunk();
  return recording_->compute({operand}, sources_).front();
}

void SkippingPass::fill(const c10::Storage& placeholder, size_t value) {
  if (refuses_pointers(placeholder)) {
    fill_placeholder(placeholder, true_value({value, recording_->values[value].layout}).storage());
  }
}

void SkippingPass::finish() {
  for (const auto& [value, placeholder] : placeholders_.living()) {
    fill(placeholder, value);
  }
  placeholders_ = {};
  is_finished_ = true;
}

}  // namespace packrun::worker
