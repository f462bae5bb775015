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
};

/// What a team's for_rows() gives a member, for each of its rows.
struct Cell {
  int row;
  int place;          ///< in an array with a number for every row and unit
  float& own;         ///< which multiply() sets
  const float* read;  ///< from each array that for_rows() was given
};

template <typename Team>
PACKRUN_PORTABLE void forward(const Layer& layer, Team& team) {
  const Parameters& own = layer.parameters;
  const int unit = team.unit();
  const bool exists = unit < layer.units;
  const bool has_norm = own.norm_weight != nullptr;
  const float bias = exists && own.bias != nullptr ? own.bias[unit] : 0;
  const float scale = exists && has_norm ? own.norm_weight[unit] : 1;
  const float shift = exists && has_norm ? own.norm_bias[unit] : 0;
  const uint64_t key = fused_mlp::Dropout::key_of(layer.seed, *layer.position + layer.offset);

  team.multiply(layer.x, Operand<true>{own.weight}, layer.inputs);
  float mean = 0;
  float inverse = 1;
  if (has_norm) {
    const auto count = static_cast<float>(layer.rows);
    team.for_rows([&](const Cell& cell) { mean += cell.own + bias; });
    mean = team.sum(mean) / count;
    float squares = 0;
    team.for_rows(
        [&](const Cell& cell) { squares += (cell.own + bias - mean) * (cell.own + bias - mean); });
    squares = team.sum(squares);
    inverse = 1 / std::sqrt(squares / count + layer.epsilon);
    if (exists && team.leads()) {
      layer.inverse_deviations[unit] = inverse;
      layer.running_mean[unit] += layer.momentum * (mean - layer.running_mean[unit]);
      layer.running_variance[unit] +=
          layer.momentum * (squares / (count - 1) - layer.running_variance[unit]);
      if (unit == 0 && layer.batches_tracked != nullptr) {
        ++*layer.batches_tracked;
      }
    }
  }
  team.for_rows([&](const Cell& cell) {
    const float normalized = (cell.own + bias - mean) * inverse;
    if (has_norm) {
      layer.normalized[cell.place] = normalized;
    }
    const auto result = fused_mlp::activate(layer.activation, normalized * scale + shift);
    const float kept = layer.dropout.factor(key, layer.index, cell.row, unit);
    layer.values[cell.place] = result.value * kept;
    layer.slopes[cell.place] = result.slope * kept;
  });
}

template <typename Team>
PACKRUN_PORTABLE void backward(const Layer& layer, Team& team) {
  const int unit = team.unit();
  const bool exists = unit < layer.units;
  const bool has_norm = layer.parameters.norm_weight != nullptr;
  if (layer.next_weight != nullptr) {
    team.multiply(layer.next_gradient, Operand<false>{layer.next_weight}, layer.next_units);
  } else {
    team.for_rows([&](const Cell& cell) { cell.own = cell.read[0]; }, layer.next_gradient);
  }
  float sum = 0;
  float along = 0;
  team.for_rows(
      [&](const Cell& cell) {
        // Not a product, which would let a NaN through where PyTorch's ReLU stops it.
        sum += cell.own = cell.read[0] == 0 ? 0 : cell.own * cell.read[0];
        along += cell.own * cell.read[1];
        if (!has_norm) {
          layer.gradient[cell.place] = cell.own;
        }
      },
      layer.slopes, has_norm ? layer.normalized : layer.slopes);
  sum = team.sum(sum);

  if (has_norm) {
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
    team.for_rows(
        [&](const Cell& cell) {
          sum += layer.gradient[cell.place] = scale * (cell.own - mean - cell.read[0] * mean_along);
        },
        layer.normalized);
    sum = team.sum(sum);
  }
  if (exists && team.leads() && layer.gradients.bias != nullptr) {
    layer.gradients.bias[unit] = sum;
  }
  team.find_weight_gradient(layer);
}

/// Whether the current GPU has the kernels. Only a CUDA build defines it.
bool gpu_has_kernels();

}  // namespace packrun::layers
