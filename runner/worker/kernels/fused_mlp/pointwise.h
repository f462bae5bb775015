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

/// A sample's label, and with mixup its partner's, in a batch whose loss is divided by `divisor`.
struct RowLabels {
  int64_t own;
  int64_t partner;
  float own_share;
  float divisor;
};

/// Calls `combine(fetch)` until the threads of a row have all heard from each other. `fetch` gives
/// another's value of a variable.
template <typename Team, typename Combine>
PACKRUN_PORTABLE void across_row([[maybe_unused]] const Combine& combine) {
  if constexpr (Team::kRowThreads > 1) {
    PACKRUN_UNROLLED
    for (int distance = Team::kRowThreads / 2; distance > 0; distance /= 2) {
      combine([distance](auto own) { return Team::of_neighbour(own, distance); });
    }
  }
}

/// Replaces a sample's logits with the gradient of the batch's loss. The threads of a row share its
/// classes, and each gets the score. No load waits for another, since every block waits for this.
template <typename Team>
PACKRUN_PORTABLE RowScore score_classes(const Team& team, float* logits, int classes,
                                        const kernels::LabelRule& rule, RowLabels labels) {
  const int first = team.thread() % Team::kRowThreads;
  float largest = -INFINITY;
  int predicted = first;
  for (int i = first; i < classes; i += Team::kRowThreads) {
    predicted = logits[i] > largest ? i : predicted;
    largest = logits[i] > largest ? logits[i] : largest;
  }
  across_row<Team>([&](auto fetch) {
    const float other = fetch(largest);
    const int other_class = fetch(predicted);
    if (other > largest || (other == largest && other_class < predicted)) {
      largest = other;
      predicted = other_class;
    }
  });
  const float own = labels.own == rule.ignored ? 0 : labels.own_share;
  const float partner = labels.partner == rule.ignored ? 0 : 1 - labels.own_share;
  const auto share_of = [&](int i) {
    return (i == labels.own ? own : 0) + (i == labels.partner ? partner : 0);
  };
  const float spread =
      kernels::quick_quotient((own + partner) * rule.smoothing, static_cast<float>(classes));
  const auto mass_of = [&](int i) {
    return rule.class_weight(i) * ((1 - rule.smoothing) * share_of(i) + spread);
  };
  float total = 0;
  float mass = 0;
  float margin = 0;
  for (int i = first; i < classes; i += Team::kRowThreads) {
    mass += mass_of(i);
    margin += mass_of(i) > 0 ? mass_of(i) * (logits[i] - largest) : 0;  // a logit may be -inf
    logits[i] = std::exp(logits[i] - largest);
    total += logits[i];
  }
  across_row<Team>([&](auto fetch) {
    total += fetch(total);
    mass += fetch(mass);
    margin += fetch(margin);
  });
  const float share = kernels::quick_quotient(1, labels.divisor);
  const float scale = kernels::quick_quotient(share * mass, total);
  for (int i = first; i < classes; i += Team::kRowThreads) {
    logits[i] = logits[i] * scale - share * mass_of(i);
  }
  return {mass * std::log(total) - margin, share_of(predicted)};
}

/// The same, by one thread, for the losses that compare each output with a number.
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
