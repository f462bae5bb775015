#include "plugins/models/exported/recurrent.h"

#include <ATen/ops/_cudnn_rnn_flatten_weight.h>
#include <ATen/ops/_use_cudnn_rnn_flatten_weight.h>
#include <c10/core/GradMode.h>

#include <algorithm>

namespace packrun::exported {
namespace {

struct Cell {
  std::string_view prefix;
  int64_t cudnn_mode;
  int64_t gates;
};

const Cell* cell_of(const Step& step) {
  static constexpr std::array<Cell, 4> kCells{{
      {"aten.rnn_relu.", 0, 1},
      {"aten.rnn_tanh.", 1, 1},
      {"aten.lstm.", 2, 4},
      {"aten.gru.", 3, 3},
  }};
  const auto* cell = std::ranges::find_if(
      kCells, [&](const Cell& candidate) { return step.name.starts_with(candidate.prefix); });
  return cell == kCells.end() ? nullptr : cell;
}

/// 0 unless the step has a constant of that name.
double option(const Step& step, std::string_view name) {
  const Operand* operand = step.operand(name);
  const c10::IValue* value = operand != nullptr ? operand->constant() : nullptr;
  return value != nullptr ? value->toScalar().toDouble() : 0;
}

/// Empty unless every weight is a stored tensor that cuDNN accepts.
std::vector<at::Tensor> stored_weights(const Step& step, const Frame& frame) {
  std::vector<at::Tensor> weights;
  for (const Slot slot : step.operand("params")->slots()) {
    const c10::IValue& value = frame[index_of(slot)];
    // Not cudnn_is_acceptable(), which reads a switch that another job may be toggling.
    if (!value.isTensor() || !value.toTensor().is_cuda() ||
        value.toTensor().scalar_type() != at::kFloat) {
      return {};
    }
    weights.push_back(value.toTensor());
  }
  return weights;
}

}  // namespace

void flatten_recurrent_weights(const Plan& plan, const Frame& frame) {
  const c10::NoGradGuard no_grad;
  for (const Step& step : plan.steps) {
    const Cell* cell = cell_of(step);
    if (cell == nullptr) {
      continue;
    }
    const std::vector<at::Tensor> weights = stored_weights(step, frame);
    const auto layers = static_cast<int64_t>(option(step, "num_layers"));
    if (weights.size() < 2 || layers < 1 || !at::_use_cudnn_rnn_flatten_weight()) {
      continue;
    }
    const bool bidirectional = option(step, "bidirectional") != 0;
    const int64_t per_layer = std::ssize(weights) / layers / (bidirectional ? 2 : 1);
    const int64_t hidden = weights[0].size(0) / cell->gates;
    const int64_t projection = weights[1].size(1) == hidden ? 0 : weights[1].size(1);
    at::_cudnn_rnn_flatten_weight(weights, per_layer, weights[0].size(1), cell->cudnn_mode, hidden,
                                  projection, layers, option(step, "batch_first") != 0,
                                  bidirectional);
  }
}

}  // namespace packrun::exported
