// The optimizers and learning-rate schedules, as PyTorch defines them.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

struct Schedule {
  enum class Shape { constant, step, cosine };

  Shape shape = Shape::constant;
  int64_t warmup_steps = 0;
  int64_t total_steps = 1;
  int64_t every_steps = 1;
  double gamma = 1;

  /// What the learning rate is multiplied by in a step, counted from 0.
  PACKRUN_PORTABLE double factor(int64_t step) const {
    constexpr double kPi = 3.14159265358979323846;
    const double warmth =
        step < warmup_steps ? static_cast<double>(step + 1) / static_cast<double>(warmup_steps) : 1;
    if (shape == Shape::step) {
      const int64_t decays = step / every_steps;
      return warmth * std::pow(gamma, static_cast<double>(decays));
    }
    if (shape == Shape::cosine && step > warmup_steps) {
      const double progress = static_cast<double>(step - warmup_steps) /
                              static_cast<double>(total_steps - warmup_steps);
      return (1 + std::cos(kPi * progress)) / 2;
    }
    return warmth;
  }
};

struct UpdateRule {
  enum class Method { sgd, adam, adamw };

  Method method = Method::sgd;
  Schedule schedule;
  double learning_rate = 0;
  double weight_decay = 0;
  double momentum = 0;  ///< Adam's first beta
  double dampening = 0;
  double beta2 = 0;
  double epsilon = 0;
  double max_gradient_norm = 0;  ///< 0 for no clipping
  bool nesterov = false;
  bool amsgrad = false;
  bool maximize = false;

  /// How many numbers the optimizer keeps for each weight.
  PACKRUN_PORTABLE int state_count() const {
    if (method == Method::sgd) {
      return momentum != 0 ? 1 : 0;
    }
    return amsgrad ? 3 : 2;
  }
};

struct TensorUpdate {
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* state = nullptr;  ///< UpdateRule::state_count() runs of `elements` numbers
  int64_t elements = 0;
  int64_t missed_steps = 0;  ///< steps in which the tensor had no gradient
};

struct Update {
  /// As many as fit in a kernel's 4 KB of arguments.
  static constexpr int kMostTensors = 80;

  UpdateRule rule;
  const int64_t* first_step = nullptr;  ///< on the device, so that a replayed graph moves on
  int step_offset = 0;
  const float* gradient_norm = nullptr;  ///< on the device; null for no clipping
  int tensor_count = 0;
  TensorUpdate tensors[kMostTensors];  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

/// What is the same for every element of a tensor in one step.
struct StepScalars {
  float gradient_scale;
  float step_size;
  float coupled_decay;
  float weight_scale;
  float momentum;
  float gradient_share;  ///< of the new momentum
  float beta2;
  float square_share;
  float root_scale;
  float epsilon;
};

/// Without clipping.
PACKRUN_PORTABLE StepScalars step_scalars(const UpdateRule& rule, int64_t step,
                                          int64_t missed_steps) {
  const auto own_steps = static_cast<double>(step - missed_steps + 1);
  const double rate = rule.learning_rate * rule.schedule.factor(step);
  const bool decoupled = rule.method == UpdateRule::Method::adamw;

  StepScalars scalars{};
  scalars.gradient_scale = rule.maximize ? -1 : 1;
  scalars.coupled_decay = static_cast<float>(decoupled ? 0 : rule.weight_decay);
  scalars.weight_scale = static_cast<float>(decoupled ? 1 - rate * rule.weight_decay : 1);
  scalars.momentum = static_cast<float>(rule.momentum);
  if (rule.method == UpdateRule::Method::sgd) {
    scalars.step_size = static_cast<float>(rate);
    scalars.gradient_share = static_cast<float>(own_steps == 1 ? 1 : 1 - rule.dampening);
    return scalars;
  }
  scalars.step_size = static_cast<float>(rate / (1 - std::pow(rule.momentum, own_steps)));
  scalars.gradient_share = static_cast<float>(1 - rule.momentum);
  scalars.beta2 = static_cast<float>(rule.beta2);
  scalars.square_share = static_cast<float>(1 - rule.beta2);
  scalars.root_scale = static_cast<float>(1 / std::sqrt(1 - std::pow(rule.beta2, own_steps)));
  scalars.epsilon = static_cast<float>(rule.epsilon);
  return scalars;
}

PACKRUN_PORTABLE StepScalars step_scalars(const Update& update, const TensorUpdate& tensor) {
  StepScalars scalars =
      step_scalars(update.rule, *update.first_step + update.step_offset, tensor.missed_steps);
  if (update.gradient_norm != nullptr) {
    const float clip =
        static_cast<float>(update.rule.max_gradient_norm) / (*update.gradient_norm + 1e-6F);
    scalars.gradient_scale *= clip > 1 ? 1 : clip;  // this way round, a NaN gets through
  }
  return scalars;
}

/// A rule's options as constants, so that each loop is free of branches, and vectorises.
template <int StateCount, bool Nesterov = false>
struct Variant {
  static constexpr int kStateCount = StateCount;

  PACKRUN_PORTABLE static void update(const StepScalars scalars, float* __restrict__ weights,
                                      const float* __restrict__ gradients,
                                      float* __restrict__ means, float* __restrict__ squares,
                                      float* __restrict__ largest, int64_t first, int64_t end,
                                      int stride) {
    for (int64_t i = first; i < end; i += stride) {
      const float weight = weights[i];
      const float gradient = gradients[i] * scalars.gradient_scale + scalars.coupled_decay * weight;
      float direction = gradient;
      if constexpr (StateCount > 0) {
        const float mean = scalars.momentum * means[i] + scalars.gradient_share * gradient;
        means[i] = mean;
        direction = Nesterov ? gradient + scalars.momentum * mean : mean;
      }
      if constexpr (StateCount > 1) {
        float square = scalars.beta2 * squares[i] + scalars.square_share * gradient * gradient;
        squares[i] = square;
        if constexpr (StateCount == 3) {
          square = largest[i] > square ? largest[i] : square;
          largest[i] = square;
        }
        direction =
            quick_quotient(direction, quick_root(square) * scalars.root_scale + scalars.epsilon);
      }
      weights[i] = weight * scalars.weight_scale - scalars.step_size * direction;
    }
  }
};

/// Calls `visit` with the rule's Variant.
template <typename Visit>
PACKRUN_PORTABLE void with_variant(int state_count, bool nesterov, const Visit& visit) {
  if (state_count == 0) {
    visit(Variant<0>{});
  } else if (state_count == 1 && nesterov) {
    visit(Variant<1, true>{});
  } else if (state_count == 1) {
    visit(Variant<1>{});
  } else if (state_count == 2) {
    visit(Variant<2>{});
  } else {
    visit(Variant<3>{});
  }
}

/// Updates the elements `first`, `first + stride` and so on, below `end`.
PACKRUN_PORTABLE void update_range(const UpdateRule& rule, const StepScalars& scalars,
                                   const TensorUpdate& tensor, int64_t first, int64_t end,
                                   int stride) {
  with_variant(rule.state_count(), rule.nesterov, [&](auto variant) {
    constexpr int kCount = decltype(variant)::kStateCount;
    variant.update(scalars, tensor.weights, tensor.gradients, tensor.state,
                   kCount > 1 ? tensor.state + tensor.elements : nullptr,
                   kCount > 2 ? tensor.state + 2 * tensor.elements : nullptr, first, end, stride);
  });
}

}  // namespace packrun::kernels
