#include "runner/worker/trunk/folding.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/cudnn_convolution_add_relu.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <span>

namespace packrun::worker {
namespace {

using Call = Recording::Call;

/// relu(convolution + share * residual). Without a residual, cuDNN would get memory that is not
/// set in its place, and a NaN there may survive a share of 0.
at::Tensor rectified_convolution(const at::Tensor& x, const at::Tensor& weight,
                                 const at::Tensor& bias, const at::Tensor& residual, int64_t share,
                                 at::IntArrayRef stride, at::IntArrayRef padding,
                                 at::IntArrayRef dilation, int64_t groups) {
  constexpr int64_t kChannelMultiple = 8;  // that its fused kernels need
  if (groups == 1 && x.size(1) % kChannelMultiple == 0 && weight.size(0) % kChannelMultiple == 0 &&
      x.is_cuda() && at::globalContext().userEnabledCuDNN()) {
    // Unlike at::convolution, it would read past a list that gives one number for both axes.
    const auto pair = [](at::IntArrayRef given) { return std::array{given.front(), given.back()}; };
    return at::cudnn_convolution_add_relu(x, weight, residual, share, bias, pair(stride),
                                          pair(padding), pair(dilation), groups);
  }
  const at::Tensor sums =
      at::convolution(x, weight, bias, stride, padding, dilation, false, {0, 0}, groups);
  return (share != 0 ? sums.add_(residual) : sums).relu_();
}

TORCH_LIBRARY_FRAGMENT(packrun, library) {
  library.def(
      "rectified_convolution(Tensor x, Tensor weight, Tensor bias, Tensor residual, int share, "
      "int[] stride, int[] padding, int[] dilation, int groups) -> Tensor",
      rectified_convolution);
}

bool is_one_of(const Call* call, std::initializer_list<std::string_view> names) {
  return call != nullptr && std::ranges::count(names, call->op.schema().name()) > 0;
}

size_t place_of(const Call& call, std::string_view name) {
  return static_cast<size_t>(call.op.schema().argumentIndexWithName(name).value());
}

const c10::IValue& argument_of(const Call& call, std::string_view name) {
  return call.arguments[place_of(call, name)];
}

/// Of an operator that takes no lists of tensors. Nothing if that argument is none or a number.
std::optional<Operand> operand_of(const Call& call, std::string_view name) {
  const auto is_operand = [](const c10::IValue& argument) {
    return argument.isTensor() && argument.toTensor().defined() &&
           !argument.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  };
  const auto argument = call.arguments.begin() + static_cast<int64_t>(place_of(call, name));
  if (!is_operand(*argument)) {
    return std::nullopt;
  }
  return call.operands[std::count_if(call.arguments.begin(), argument, is_operand)];
}

}  // namespace

FoldedRecording::FoldedRecording(Recording recording, const Recording::Sources& frozen)
    : recording_(std::move(recording)) {
  const auto plainly = run_operators_plainly();
  const at::NoGradGuard no_gradients;
  drop_unneeded_calls();
  for (Call& call : recording_.calls) {
    if (is_one_of(&call, {"aten::convolution"}) && !call.values.empty()) {
      fold(call, with_constants(frozen));
    }
  }
  drop_unneeded_calls();
  compute_constants(with_constants(frozen));
}

std::vector<at::Tensor> FoldedRecording::compute_features(const Recording::Sources& sources) const {
  return recording_.compute_features(with_constants(sources));
}

Recording::Sources FoldedRecording::with_constants(const Recording::Sources& sources) const {
  return [this, &sources](size_t value) {
    const auto constant = constants_.find(value);
    return constant != constants_.end() ? constant->second : sources(value);
  };
}

int64_t FoldedRecording::held_bytes() const {
  int64_t bytes = 0;
  for (const auto& constant : constants_) {
    bytes += static_cast<int64_t>(constant.second.nbytes());
  }
  return bytes;
}

/// A call that makes no values is never run.
void FoldedRecording::drop_unneeded_calls() {
  std::vector<size_t> features;
  for (const Operand& operand : recording_.feature_operands()) {
    features.push_back(operand.value);
  }
  const std::vector<bool> is_needed = recording_.needed_for(features);
  for (Call& call : recording_.calls) {
    if (std::ranges::none_of(call.values, [&](size_t value) { return is_needed[value]; })) {
      call.values.clear();
      call.operands.clear();
    }
  }
}

void FoldedRecording::compute_constants(const Recording::Sources& frozen) {
  for (Call& call : recording_.calls) {
    if (call.values.empty() || !recording_.values[call.values.front()].uses_batch) {
      continue;
    }
    // One that is written must be made anew for each batch.
    for (Operand& operand : std::span(call.operands).subspan(call.is_in_place() ? 1 : 0)) {
      const Recording::Value& value = recording_.values[operand.value];
      if (value.call && value.uses_frozen && !value.uses_batch) {
        operand = add_constant(recording_.compute({operand}, frozen).front());
      }
    }
  }
}

/// Null unless one call takes its first result, whole and once, and nothing takes any other.
Call* FoldedRecording::sole_user(const Call& call) {
  const auto is_result = [&](const Operand& operand) {
    return std::ranges::count(call.values, operand.value) > 0;
  };
  const Operand whole{call.values.front(), recording_.values[call.values.front()].layout};
  Call* user = nullptr;
  int64_t uses = std::ranges::count_if(recording_.feature_operands(), is_result);
  for (Call& other : recording_.calls) {
    uses += std::ranges::count_if(other.operands, is_result);
    user = std::ranges::count(other.operands, whole) > 0 ? &other : user;
  }
  const bool keeps_layout =
      user != nullptr && recording_.values[user->values.front()].layout == whole.layout;
  return uses == 1 && keeps_layout ? user : nullptr;
}

void FoldedRecording::fold(Call& convolution, const Recording::Sources& frozen) {
  const Operand x = convolution.operands.front();
  Call* norm = sole_user(convolution);
  if (x.layout.sizes.size() != 4 || argument_of(convolution, "transposed").toBool() ||
      !is_one_of(norm, {"aten::native_batch_norm", "aten::cudnn_batch_norm",
                        "aten::_native_batch_norm_legit_no_training"})) {
    return;
  }
  for (const Call* call : {&convolution, norm}) {
    if (std::any_of(call->operands.begin() + 1, call->operands.end(), [&](const Operand& operand) {
          return recording_.values[operand.value].uses_batch;
        })) {
      return;
    }
  }
  const auto numbers = [&](const Call& call, std::string_view name, double absent = 0) {
    const std::optional<Operand> operand = operand_of(call, name);
    return operand ? recording_.compute({*operand}, frozen).front().to(at::kDouble)
                   : at::empty({}, at::kDouble).fill_(absent);
  };
  const char* epsilon = is_one_of(norm, {"aten::cudnn_batch_norm"}) ? "epsilon" : "eps";
  const at::Tensor scale = numbers(*norm, "running_var")
                               .add(argument_of(*norm, epsilon).toDouble())
                               .rsqrt()
                               .mul(numbers(*norm, "weight", 1));
  const TensorLayout output = recording_.values[convolution.values.front()].layout;
  const auto format = c10::is_channels_last_strides_2d<int64_t>(output.sizes, output.strides)
                          ? at::MemoryFormat::ChannelsLast
                          : at::MemoryFormat::Contiguous;
  const Operand weight = add_constant(numbers(convolution, "weight")
                                          .mul(scale.view({-1, 1, 1, 1}))
                                          .to(output.type, false, /*copy=*/true, format));
  const Operand bias = add_constant(numbers(*norm, "running_mean")
                                        .neg()
                                        .add(numbers(convolution, "bias"))
                                        .mul(scale)
                                        .add(numbers(*norm, "bias"))
                                        .to(output.type));

  Call* next = sole_user(*norm);
  std::optional<Operand> residual;
  if (is_one_of(next, {"aten::add", "aten::add_"}) && next->operands.size() == 2 &&
      next->operands[0].layout == next->operands[1].layout &&
      argument_of(*next, "alpha").toScalar().equal(1)) {
    residual = next->operands[next->operands[0].value == norm->values.front() ? 1 : 0];
    next = sole_user(*next);
  }
  // The last of the calls becomes all of them, since a residual is there by then.
  const c10::IValue tensor = at::empty({0});
  Call folded = convolution;
  folded.arguments[place_of(folded, "bias")] = tensor;
  folded.operands = {x, weight, bias};
  Call* last = norm;
  if (is_one_of(next, {"aten::relu", "aten::relu_"})) {
    last = next;
    folded.op =
        c10::Dispatcher::singleton().findSchemaOrThrow("packrun::rectified_convolution", "");
    folded.arguments = {tensor, tensor, tensor, tensor, residual ? 1 : 0};
    for (const char* name : {"stride", "padding", "dilation", "groups"}) {
      folded.arguments.push_back(argument_of(convolution, name));
    }
    folded.operands.push_back(residual ? *residual : zeros_like(output, scale.device()));
  }
  folded.values = {last->values.front()};
  *last = std::move(folded);
  ++folded_norms_;
  drop_unneeded_calls();
}

Operand FoldedRecording::add_constant(const at::Tensor& tensor) {
  const size_t value = recording_.values.size();
  recording_.values.push_back({.layout = layout_of(tensor), .uses_frozen = true});
  constants_[value] = tensor.storage();
  return {value, layout_of(tensor)};
}

Operand FoldedRecording::zeros_like(const TensorLayout& layout, at::Device device) {
  const int64_t count = c10::multiply_integers(layout.sizes);
  const auto options = at::TensorOptions(device).dtype(layout.type);
  if (!zeros_) {
    zeros_ = add_constant(at::zeros({count}, options)).value;
  } else if (constants_[*zeros_].nbytes() < count * c10::elementSize(layout.type)) {
    constants_[*zeros_] = at::zeros({count}, options).storage();
  }
  return {*zeros_, layout};
}

}  // namespace packrun::worker
