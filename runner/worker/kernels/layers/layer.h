// A dense layer as one kernel in each direction, with its batch norm, activation and dropout. It
// serves chains whose weights or batches are too large to stay in the fused kernel's blocks.
//
// A team takes some of the layer's units, for all rows, so a batch's statistics need no other team.
// Each of its members has one unit, and every few rows.
#pragma once

#include <cmath>
#include <cstdint>

#include "runner/worker/kernels/fused_mlp/dropout.h"
#include "runner/worker/kernels/fused_mlp/pointwise.h"

namespace packrun::layers {

/// Null where the layer lacks one.
struct Parameters {
  float* weight = nullptr;
  float* bias = nullptr;
  float* norm_weight = nullptr;
  float* norm_bias = nullptr;
};

struct Layer {
  int index = 0;
  int rows = 0;
  int inputs = 0;
  int units = 0;
  Parameters parameters;
  fused_mlp::Activation activation = fused_mlp::Activation::identity;

  fused_mlp::Dropout dropout;
  uint64_t seed = 0;
  const int64_t* position = nullptr;
  int offset = 0;  ///< batches after `*position`

  float epsilon = 0;
  float momentum = 0;
  float* running_mean = nullptr;
  float* running_variance = nullptr;
  int64_t* batches_tracked = nullptr;

  const float* x = nullptr;
  // Each has a number for every row and unit.
  float* values = nullptr;
  float* slopes = nullptr;      ///< of the activation and dropout
  float* normalized = nullptr;  ///< with a norm
  float* gradient = nullptr;    ///< of the product

  float* inverse_deviations = nullptr;  ///< of each unit
  Parameters gradients;
  /// The next layer's. Without a weight, the gradient is that of this layer's values.
  const float* next_gradient = nullptr;
  const float* next_weight = nullptr;
  int next_units = 0;
};

struct Pass {
  Layer layer;
  bool is_backward = false;
};

/// One side of a product. `AlongDepth` if the terms of a sum are next to each other.
template <bool AlongDepth>
struct Operand {
  const float* values;
  int stride;
};

template <typename Team>
PACKRUN_PORTABLE void forward(const Layer& layer, Team& team) {
  const Parameters& own = layer.parameters;
  const int unit = team.unit();
  const bool exists = unit < layer.units;
  const bool has_norm = own.norm_weight != nullptr;
  const float bias = exists && own.bias != nullptr ? own.bias[unit] : 0;
  const uint64_t key = fused_mlp::Dropout::key_of(layer.seed, *layer.position + layer.offset);
  const auto finish = [&](int row, float value) {
    const fused_mlp::Sloped result = fused_mlp::activate(layer.activation, value);
    const float kept = layer.dropout.factor(key, layer.index, row, unit);
    layer.values[row * layer.units + unit] = result.value * kept;
    layer.slopes[row * layer.units + unit] = result.slope * kept;
  };

  float sum = 0;
  team.multiply(Operand<true>{layer.x, layer.inputs}, Operand<true>{own.weight, layer.inputs},
                layer.rows, layer.inputs, [&](int row, int /*unit*/, float product) {
                  if (has_norm) {
                    sum += layer.normalized[row * layer.units + unit] = product + bias;
                  } else {
                    finish(row, product + bias);
                  }
                });
  if (!has_norm) {
    return;
  }
  const auto count = static_cast<float>(layer.rows);
  const float mean = team.sum(sum) / count;
  float squares = 0;
  team.for_rows(layer.normalized, layer.normalized, layer.rows,
                [&](int /*row*/, float value, float /*same*/) {
                  squares += (value - mean) * (value - mean);
                });
  squares = team.sum(squares);
  if (!exists) {
    return;
  }
  const float inverse = 1 / std::sqrt(squares / count + layer.epsilon);
  const float scale = own.norm_weight[unit];
  const float shift = own.norm_bias[unit];
  team.for_rows(layer.normalized, layer.normalized, layer.rows,
                [&](int row, float value, float /*same*/) {
                  const float normalized = (value - mean) * inverse;
                  layer.normalized[row * layer.units + unit] = normalized;
                  finish(row, normalized * scale + shift);
                });
  if (team.leads()) {
    layer.inverse_deviations[unit] = inverse;
    layer.running_mean[unit] += layer.momentum * (mean - layer.running_mean[unit]);
    layer.running_variance[unit] +=
        layer.momentum * (squares / (count - 1) - layer.running_variance[unit]);
    if (unit == 0 && layer.batches_tracked != nullptr) {
      ++*layer.batches_tracked;
    }
  }
}

template <typename Team>
PACKRUN_PORTABLE void backward(const Layer& layer, Team& team) {
  const int unit = team.unit();
  const bool exists = unit < layer.units;
  const float* of_values = layer.next_gradient;
  if (layer.next_weight != nullptr) {
    team.multiply(Operand<true>{layer.next_gradient, layer.next_units},
                  Operand<false>{layer.next_weight, layer.units}, layer.rows, layer.next_units,
                  [&](int row, int /*unit*/, float product) {
                    layer.gradient[row * layer.units + unit] = product;
                  });
    of_values = layer.gradient;
  }
  float sum = 0;
  team.for_rows(of_values, layer.slopes, layer.rows, [&](int row, float value, float slope) {
    // Not a product, which would let a NaN through where PyTorch's ReLU stops it.
    sum += layer.gradient[row * layer.units + unit] = slope == 0 ? 0 : value * slope;
  });
  sum = team.sum(sum);

  if (layer.parameters.norm_weight != nullptr) {
    float along = 0;
    team.for_rows(layer.gradient, layer.normalized, layer.rows,
                  [&](int /*row*/, float value, float normalized) { along += value * normalized; });
    along = team.sum(along);
    if (exists && team.leads()) {
      layer.gradients.norm_weight[unit] = along;
      layer.gradients.norm_bias[unit] = sum;
    }
    const float scale =
        exists ? layer.parameters.norm_weight[unit] * layer.inverse_deviations[unit] : 0;
    const float mean = sum / static_cast<float>(layer.rows);
    const float mean_along = along / static_cast<float>(layer.rows);
    sum = 0;
    team.for_rows(layer.gradient, layer.normalized, layer.rows,
                  [&](int row, float value, float normalized) {
                    sum += layer.gradient[row * layer.units + unit] =
                        scale * (value - mean - normalized * mean_along);
                  });
    sum = team.sum(sum);
  }
  if (exists && team.leads() && layer.gradients.bias != nullptr) {
    layer.gradients.bias[unit] = sum;
  }
  team.multiply(Operand<false>{layer.x, layer.inputs}, Operand<false>{layer.gradient, layer.units},
                layer.inputs, layer.rows, [&](int input, int of_unit, float product) {
                  layer.gradients.weight[of_unit * layer.inputs + input] = product;
                });
}

/// Whether the current GPU has the kernels. Only a CUDA build defines it.
bool gpu_has_kernels();

}  // namespace packrun::layers
