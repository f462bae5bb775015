// Activations and losses, each with its derivative, as PyTorch defines them.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/label_rule.h"
#include "runner/worker/kernels/quad.h"

namespace packrun::fused_mlp {

enum class Activation { identity, relu, tanh, sigmoid, gelu, silu };
enum class Loss { cross_entropy, mse, mae, bce };

struct Sloped {
  float value;
  float slope;
};

PACKRUN_PORTABLE float logistic(float x) {
  return kernels::quick_quotient(1, 1 + std::exp(-x));
}

PACKRUN_PORTABLE Sloped activate(Activation activation, float x) {
  constexpr float kRootHalf = 0.70710678118654752F;
  constexpr float kNormalPeak = 0.39894228040143268F;
  switch (activation) {
    case Activation::relu:
      return x <= 0 ? Sloped{0, 0} : Sloped{x, 1};  // this way round, a NaN gets through
    case Activation::tanh: {
      const float value = std::tanh(x);
      return {value, 1 - value * value};
    }
    case Activation::sigmoid: {
      const float value = logistic(x);
      return {value, value * (1 - value)};
    }
    case Activation::gelu: {
      const float below = (1 + std::erf(x * kRootHalf)) / 2;
      return {x * below, below + x * kNormalPeak * std::exp(-x * x / 2)};
    }
    case Activation::silu: {
      const float gate = logistic(x);
      return {x * gate, gate * (1 + x * (1 - gate))};
    }
    default:
      return {x, 1};
  }
}

/// Replaces four sums with their activations, and returns the slopes.
PACKRUN_PORTABLE kernels::Quad activate(Activation activation, kernels::Quad& sums) {
  kernels::Quad slopes{};
  // With a constant in each case, the four are worked on side by side.
  const auto apply = [&](Activation constant) {
    PACKRUN_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const Sloped result = activate(constant, sums.at[i]);
      sums.at[i] = result.value;
      slopes.at[i] = result.slope;
    }
  };
  PACKRUN_UNROLLED
  for (int each = 0; each <= static_cast<int>(Activation::silu); ++each) {
    if (activation == static_cast<Activation>(each)) {
      apply(static_cast<Activation>(each));
    }
  }
  return slopes;
}

/// A sample's loss, and the share of its answers that were right.
struct RowScore {
  float loss;
  float right;
};

struct Prediction {
  float logit;
  int label;
};

PACKRUN_PORTABLE Prediction prediction_of(const float* logits, int classes) {
  Prediction best{logits[0], 0};
  for (int i = 1; i < classes; ++i) {
    if (logits[i] > best.logit) {
      best = {logits[i], i};
    }
  }
  return best;
}

/// Replaces a sample's logits with the gradient of the mean loss over `rows` samples.
PACKRUN_PORTABLE RowScore score_label(float* logits, int classes, int64_t label, int rows) {
  const auto [largest, predicted] = prediction_of(logits, classes);
  const float margin = logits[label] - largest;
  float total = 0;
  for (int i = 0; i < classes; ++i) {
    logits[i] = std::exp(logits[i] - largest);
    total += logits[i];
  }
  const float share = kernels::quick_quotient(1, static_cast<float>(rows));
  const float scale = kernels::quick_quotient(share, total);
  for (int i = 0; i < classes; ++i) {
    logits[i] = logits[i] * scale - (i == label ? share : 0);
  }
  return {std::log(total) - margin, predicted == label ? 1.0F : 0.0F};
}

/// The same for any target, in a batch whose loss is divided by `divisor`.
PACKRUN_PORTABLE RowScore score_target(float* logits, int classes, const kernels::RowTarget& target,
                                       float divisor) {
  const Prediction best = prediction_of(logits, classes);
  float total = 0;
  for (int i = 0; i < classes; ++i) {
    total += std::exp(logits[i] - best.logit);
  }
  const float log_total = std::log(total);
  float loss = target.loss_at_labels(logits, best.logit, log_total);
  const float share = kernels::quick_quotient(1, divisor);
  for (int i = 0; i < classes; ++i) {
    const float surprise = log_total - (logits[i] - best.logit);
    loss += target.is_smoothed() ? target.spread_at(i) * surprise : 0;
    logits[i] = target.gradient(i, std::exp(-surprise)) * share;
  }
  return {loss, target.credit(best.label)};
}

/// The same for the losses that compare each output with a number.
template <typename Target>
PACKRUN_PORTABLE RowScore score_values(Loss loss, float* outputs, int count, const Target* targets,
                                       int rows) {
  const float share = 1 / static_cast<float>(rows * count);
  RowScore sum{0, 0};
  PACKRUN_ROLLED
  for (int i = 0; i < count; ++i) {
    const float given = outputs[i];
    const auto wanted = static_cast<float>(targets[i]);
    const float error = given - wanted;
    Sloped result{error * error, 2 * error};
    if (loss == Loss::mae) {
      result = {std::fabs(error), (error > 0 ? 1.0F : 0.0F) - (error < 0 ? 1.0F : 0.0F)};
    } else if (loss == Loss::bce) {
      result = {(given > 0 ? given : 0) - given * wanted + std::log1p(std::exp(-std::fabs(given))),
                logistic(given) - wanted};
      sum.right += (given > 0) == (wanted > 0.5F) ? 1 : 0;
    }
    sum.loss += result.value;
    outputs[i] = result.slope * share;
  }
  const float each = 1 / static_cast<float>(count);
  return {sum.loss * each, sum.right * each};
}

}  // namespace packrun::fused_mlp
