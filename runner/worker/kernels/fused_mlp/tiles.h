// The three products of a dense layer, on matrices in shared memory. A thread works out a tile of
// 4 x 4 results from 16-byte loads, of which neighbouring threads share half.
#pragma once

#include "runner/worker/kernels/fused_mlp/layout.h"
#include "runner/worker/kernels/quad.h"

// NOLINTBEGIN(modernize-avoid-c-arrays, modernize-loop-convert): this is device code.
namespace packrun::fused_mlp {

using kernels::Quad;
using kernels::quad_at;

/// Every dimension is padded to a multiple of this.
inline constexpr int kGranule = 8;

/// An odd number of quads from row to row puts neighbouring rows in different banks.
PACKRUN_PORTABLE constexpr int stride_of(int columns) {
  return columns + 4;
}

PACKRUN_PORTABLE int least(int one, int other) {
  return one < other ? one : other;
}

struct Matrix {
  float* floats;
  int stride;

  PACKRUN_PORTABLE float& at(int row, int column) const { return floats[row * stride + column]; }
  PACKRUN_PORTABLE Quad& quad(int row, int column) const { return quad_at(&at(row, column)); }

  /// As a product takes it. Under bf16 the weights and the sums stay float32, as with autocast.
  template <Kernel Kind>
  PACKRUN_PORTABLE Quad factors(int row, int column) const {
    Quad numbers = quad(row, column);
    if constexpr (Kind == Kernel::bf16) {
      for (float& number : numbers.at) {
        number = kernels::nearest_bf16(number);
      }
    }
    return numbers;
  }
};

/// The tile with a given number, in a grid that is `across` tiles wide and an even number high.
struct TilePlace {
  int down;
  int right;

  PACKRUN_PORTABLE TilePlace(int number, Divisor across) {
    const int pair = across.into(number >> 1);
    down = 2 * pair + (number & 1);
    right = (number >> 1) - pair * across.value;
  }
};

/// inputs x weights', as partial sums over `splits` parts of the depth.
struct Forward {
  const LayerLayout& layer;
  int row_quads;
  float* partials;

  /// Adds the products over `depth` columns to the partial sums, or starts them.
  template <Kernel Kind, typename Team>
  PACKRUN_PORTABLE void multiply(const Team& team, Matrix inputs, Matrix weights, int depth,
                                 bool starts) const {
    const int count = layer.forward_tiles.value;
    const int part = layer.split_width;
    PACKRUN_ROLLED
    for (int item = team.thread(); item < layer.splits * count; item += team.threads()) {
      const int split = layer.forward_tiles.into(item);
      const int tile = item - split * count;
      const TilePlace place(tile, layer.unit_quads);
      Quad sums[4];
      for (int i = 0; i < 4; ++i) {
        sums[i] = starts ? Quad{} : partial(split, i * count + tile);
      }
      const int end = least((split + 1) * part, depth);
      for (int column = split * part; column < end; column += 4) {
        Quad weight[4];
        for (int j = 0; j < 4; ++j) {
          weight[j] = weights.factors<Kind>(place.right + j * layer.unit_quads.value, column);
        }
        for (int i = 0; i < 4; ++i) {
          const Quad input = inputs.factors<Kind>(place.down + i * row_quads, column);
          for (int k = 0; k < 4; ++k) {
            for (int j = 0; j < 4; ++j) {
              sums[i].at[j] += input.at[k] * weight[j].at[k];
            }
          }
        }
      }
      for (int i = 0; i < 4; ++i) {
        partial(split, i * count + tile) = sums[i];
      }
    }
  }

  /// The results come four at a time, numbered below this.
  PACKRUN_PORTABLE int quads() const { return 4 * layer.forward_tiles.value; }

  PACKRUN_PORTABLE Quad total(int quad) const {
    Quad sum = partial(0, quad);
    PACKRUN_ROLLED
    for (int split = 1; split < layer.splits; ++split) {
      sum.add(partial(split, quad));
    }
    return sum;
  }

  /// Where the four results of a quad belong.
  struct Place {
    int row;
    int units[4];
  };

  PACKRUN_PORTABLE Place place_of(int quad) const {
    const int i = layer.forward_tiles.into(quad);
    const TilePlace tile(quad - i * layer.forward_tiles.value, layer.unit_quads);
    Place place{tile.down + i * row_quads, {}};
    for (int j = 0; j < 4; ++j) {
      place.units[j] = tile.right + j * layer.unit_quads.value;
    }
    return place;
  }

 private:
  PACKRUN_PORTABLE Quad& partial(int split, int quad) const {
    return quad_at(partials + 4 * (split * quads() + quad));
  }
};

/// gradients x weights. Calls `take(row, column, quad)` for every four results.
template <Kernel Kind, typename Team, typename Take>
PACKRUN_PORTABLE void input_gradients(const Team& team, Matrix gradients, Matrix weights,
                                      const LayerLayout& layer, int row_quads, const Take& take) {
  PACKRUN_ROLLED
  for (int tile = team.thread(); tile < row_quads * layer.depth_quads.value;
       tile += team.threads()) {
    const TilePlace place(tile, layer.depth_quads);
    Quad sums[4]{};
    PACKRUN_ROLLED
    for (int unit = 0; unit < layer.units; unit += 4) {
      Quad weight[4];
      for (int j = 0; j < 4; ++j) {
        weight[j] = weights.factors<Kind>(unit + j, 4 * place.right);
      }
      for (int i = 0; i < 4; ++i) {
        const Quad gradient = gradients.factors<Kind>(place.down + i * row_quads, unit);
        for (int j = 0; j < 4; ++j) {
          sums[i].add(gradient.at[j], weight[j]);
        }
      }
    }
    for (int i = 0; i < 4; ++i) {
      take(place.down + i * row_quads, 4 * place.right, sums[i]);
    }
  }
}

/// gradients' x inputs, over rows that need no padding. Calls `take(unit, column, quads)` for
/// each tile, so that the gradients never reach memory.
template <Kernel Kind, typename Team, typename Take>
PACKRUN_PORTABLE void weight_gradients(const Team& team, Matrix gradients, Matrix inputs,
                                       const LayerLayout& layer, int rows, int width,
                                       const Take& take) {
  PACKRUN_ROLLED
  for (int tile = team.thread(); tile < layer.unit_quads.value * layer.tile_quads.value;
       tile += team.threads()) {
    const TilePlace place(tile, layer.tile_quads);
    if (4 * place.right >= width) {
      continue;
    }
    Quad sums[4]{};
    for (int row = 0; row < rows; ++row) {
      const Quad gradient = gradients.factors<Kind>(row, 4 * place.down);
      const Quad input = inputs.factors<Kind>(row, 4 * place.right);
      for (int i = 0; i < 4; ++i) {
        sums[i].add(gradient.at[i], input);
      }
    }
    take(4 * place.down, 4 * place.right, sums);
  }
}

}  // namespace packrun::fused_mlp
// NOLINTEND(modernize-avoid-c-arrays, modernize-loop-convert)
