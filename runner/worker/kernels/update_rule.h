// The optimizers and learning-rate schedules, as PyTorch defines them.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/accumulation.h"
#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

struct Schedule {
  enum class Shape { constant, step, cosine, linear, plateau };

  Shape shape = Shape::constant;
  int64_t warmup_steps = 0;
  int64_t total_steps = 1;
  int64_t every_steps = 1;
  double gamma = 1;
  const double* plateau_factor = nullptr;  ///< on the device, where validations change it

  /// What the learning rate is multiplied by in a step, counted from 0.
  PACKRUN_PORTABLE double factor(int64_t step) const {
    constexpr double kPi = 3.14159265358979323846;
    const double warmth =
        step < warmup_steps ? static_cast<double>(step + 1) / static_cast<double>(warmup_steps) : 1;
    if (shape == Shape::step) {
      const int64_t decays = step / every_steps;
      return warmth * std::pow(gamma, static_cast<double>(decays));
    }
    if (shape == Shape::plateau) {
      return warmth * *plateau_factor;
    }
    if (shape != Shape::constant && step > warmup_steps) {
      const double progress = static_cast<double>(step - warmup_steps) /
                              static_cast<double>(total_steps - warmup_steps);
      return shape == Shape::linear ? 1 - progress : (1 + std::cos(kPi * progress)) / 2;
    }
    return warmth;
  }
};

/// What a group of parameters may have of its own.
struct Rates {
  double learning_rate = 0;
  double weight_decay = 0;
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
  Accumulation accumulation = {};
  float average_share = 0;  ///< of each step's weights in their moving average; 0 if there is none

  /// How many numbers the optimizer keeps for each weight.
  PACKRUN_PORTABLE int state_count() const {
    if (method == Method::sgd) {
      return momentum != 0 ? 1 : 0;
    }
    return amsgrad ? 3 : 2;
  }
  /// Those are followed by the gradient of the step so far, and then by the average, if it has
  /// them.
  PACKRUN_PORTABLE int run_count() const {
    return state_count() + (accumulation.is_used() ? 1 : 0) + (average_share > 0 ? 1 : 0);
  }
};

struct TensorUpdate {
  float* weights = nullptr;
  const float* gradients = nullptr;  ///< null if the tensor is only averaged, into `state`
  float* state = nullptr;            ///< UpdateRule::run_count() runs of `elements` numbers
  int64_t elements = 0;
  int64_t missed_steps = 0;      ///< steps in which the tensor had no gradient
  const Rates* rates = nullptr;  ///< on the device; null for the rule's own
};

struct Update {
  /// As many as fit in a kernel's 4 KB of arguments.
  static constexpr int kMostTensors = 72;

  /// Clipping needs the norm of a step's whole gradient, between adding to it and using it.
  enum class Part { whole, accumulating, stepping };

  UpdateRule rule;
  const int64_t* first_batch = nullptr;  ///< on the device, so that a replayed graph moves on
  int batch_offset = 0;
  Part part = Part::whole;
  const float* gradient_norm = nullptr;  ///< on the device; null for no clipping
  int tensor_count = 0;
  bool may_stack = false;              ///< its kernel is then one that can serve several jobs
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
PACKRUN_PORTABLE StepScalars step_scalars(const UpdateRule& rule, Rates rates, int64_t step,
                                          int64_t missed_steps) {
  const auto own_steps = static_cast<double>(step - missed_steps + 1);
  const double rate = rates.learning_rate * rule.schedule.factor(step);
  const bool decoupled = rule.method == UpdateRule::Method::adamw;

  StepScalars scalars{};
  scalars.gradient_scale = rule.maximize ? -1 : 1;
  scalars.coupled_decay = static_cast<float>(decoupled ? 0 : rates.weight_decay);
  scalars.weight_scale = static_cast<float>(decoupled ? 1 - rate * rates.weight_decay : 1);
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

PACKRUN_PORTABLE float clipping_factor(const UpdateRule& rule, float gradient_norm) {
  const float clip = static_cast<float>(rule.max_gradient_norm) / (gradient_norm + 1e-6F);
  return clip > 1 ? 1 : clip;  // this way round, a NaN gets through
}

/// StepScalars for one batch.
struct BatchScalars {
  Accumulation::Role role;
  StepScalars step;  ///< only if the batch ends one
};

PACKRUN_PORTABLE BatchScalars batch_scalars(const Update& update, const TensorUpdate& tensor) {
  const UpdateRule& rule = update.rule;
  const int64_t batch = *update.first_batch + update.batch_offset;
  BatchScalars scalars{rule.accumulation.role_of(batch), {}};
  scalars.role.ends_step = scalars.role.ends_step && update.part != Update::Part::accumulating;
  if (!scalars.role.ends_step || tensor.gradients == nullptr) {
    return scalars;
  }
  const Rates rates =
      tensor.rates != nullptr ? *tensor.rates : Rates{rule.learning_rate, rule.weight_decay};
  scalars.step = step_scalars(rule, rates, rule.accumulation.steps_in(batch), tensor.missed_steps);
  if (update.gradient_norm != nullptr) {
    scalars.step.gradient_scale *= clipping_factor(rule, *update.gradient_norm);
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

/// A constant stays as it is, also if it is infinite, as in a mask.
PACKRUN_PORTABLE float moved_average(float average, float share, float value) {
  return average + (value == average ? 0 : share * (value - average));
}

/// The elements `first`, `first + stride` and so on, below `end`.
struct Range {
  int64_t first;
  int64_t end;
  int stride;

  PACKRUN_PORTABLE void add(float* __restrict__ totals, float share,
                            const float* __restrict__ values) const {
    for (int64_t i = first; i < end; i += stride) {
      totals[i] += share * values[i];
    }
  }
  PACKRUN_PORTABLE void clear(float* totals) const {
    for (int64_t i = first; i < end; i += stride) {
      totals[i] = 0;
    }
  }
  PACKRUN_PORTABLE void average(float* __restrict__ averages, float share,
                                const float* __restrict__ values) const {
    for (int64_t i = first; i < end; i += stride) {
      averages[i] = moved_average(averages[i], share, values[i]);
    }
  }
};

PACKRUN_PORTABLE void update_range(const Update& update, const BatchScalars& scalars,
                                   const TensorUpdate& tensor, Range range) {
  const UpdateRule& rule = update.rule;
  const bool is_stepped = tensor.gradients != nullptr;
  const bool accumulates = is_stepped && rule.accumulation.is_used();
  float* const totals = accumulates ? tensor.state + rule.state_count() * tensor.elements : nullptr;
  if (accumulates && update.part != Update::Part::stepping) {
    range.add(totals, scalars.role.share, tensor.gradients);
  }
  if (!scalars.role.ends_step) {
    return;
  }
  if (is_stepped) {
    with_variant(rule.state_count(), rule.nesterov, [&](auto variant) {
      constexpr int kCount = decltype(variant)::kStateCount;
      variant.update(scalars.step, tensor.weights, accumulates ? totals : tensor.gradients,
                     tensor.state, kCount > 1 ? tensor.state + tensor.elements : nullptr,
                     kCount > 2 ? tensor.state + 2 * tensor.elements : nullptr, range.first,
                     range.end, range.stride);
    });
  }
  if (accumulates) {
    range.clear(totals);
  }
  if (rule.average_share > 0) {
    range.average(tensor.state + (is_stepped ? rule.run_count() - 1 : 0) * tensor.elements,
                  rule.average_share, tensor.weights);
  }
}

}  // namespace packrun::kernels
