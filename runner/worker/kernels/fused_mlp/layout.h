// How a chain of dense layers is spread over a team of blocks, and whether that pays.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runner/worker/kernels/fused_mlp/kernel_kinds.h"

namespace packrun::fused_mlp {

inline constexpr int kMostLayers = 8;
inline constexpr int kThreads = 512;
/// Batches are gathered this many at a time, at most.
inline constexpr int kMostChunkSteps = 32;
/// What a norm keeps of each row or column that it normalizes.
inline constexpr int kLineFloats = 4;

/// Divides by a multiplication, since a GPU has no instruction for it. The product of dividend and
/// divisor must be below 2^31.
struct Divisor {
  int value = 1;
  uint32_t inverse = 0;

  static Divisor of(int64_t value) {
    return {static_cast<int>(value), static_cast<uint32_t>((int64_t{1} << 31) / value + 1)};
  }
  PACKRUN_PORTABLE int into(int dividend) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(2 * dividend)} * inverse >> 32);
  }
};

/// What a GPU allows.
struct Limits {
  int multiprocessors = 0;
  int most_blocks = 0;   ///< in a team; 0 if it cannot run the kernel
  int shared_bytes = 0;  ///< of a block
};

/// Of the worker's one GPU. Defined only in a CUDA build.
const Limits& gpu_limits();

enum class Norm { none, batch, layer };

struct ChainShape {
  std::vector<int64_t> widths;  ///< of the input, then of each layer's output
  int64_t batch_size = 0;
  int state_count = 0;  ///< the optimizer's numbers for each weight
  bool has_recipe = false;
  int64_t batches_per_step = 1;
  bool has_dropout = false;
  bool clips = false;
  bool lacks_biases = false;  ///< in any layer
  std::array<Norm, kMostLayers> norms = {};
  bool is_bf16 = false;
  int recipe_count = 0;  ///< of `state_count`: the last, which `accumulate` and `ema` keep
};

/// One block's part of a layer. A hidden layer is split by its outputs and the last layer by its
/// inputs, so that a block has the last layer's inputs at hand. Offsets count floats.
struct LayerLayout {
  int inputs = 0;  ///< of the whole layer
  int outputs = 0;
  int units = 0;       ///< the part's outputs, padded
  int depth = 0;       ///< the part's inputs, padded
  int splits = 1;      ///< of the depth among threads, going forward
  int tile_width = 0;  ///< a hidden layer's inputs are brought in so many columns at a time
  int split_width = 0;
  Divisor forward_tiles;
  Divisor unit_quads;
  Divisor depth_quads;
  Divisor tile_quads;
  // In shared memory:
  int parameters = 0;  ///< `units` rows of weights, the biases, any norm's scales and shifts
  int parameter_count = 0;
  int values = 0;  ///< the outputs of the last hidden layer
  int slopes = 0;  ///< the activation's derivatives, which become the gradients of its sums
  int state = 0;   ///< from the start of the block's optimizer state
  // In the workspace:
  int64_t whole_values = 0;  ///< a hidden layer's outputs, if another hidden layer follows
  int64_t shares = 0;        ///< each block's share of the last layer's outputs, or of a hidden
                             ///< layer's input gradients
};

/// One block's part of a hidden layer's norm.
struct NormLayout {
  Norm kind = Norm::none;
  int values = 0;  ///< the normalized sums, from the start of the block's optimizer state
  // In shared memory:
  int lines = 0;
  int gradients = 0;     ///< of its scales and shifts
  int64_t exchange = 0;  ///< in the workspace, for layer norm
};

struct Layout {
  int blocks = 0;
  int layer_count = 0;
  LayerLayout layers[kMostLayers];  // NOLINT(modernize-avoid-c-arrays): device code reads it
  int padded_rows = 0;
  int chunk_steps = 0;
  int state_count = 0;
  int state_floats = 0;  ///< of one block, with what waits to be clipped and the norms' values
  bool state_is_shared = false;
  Kernel kernel = Kernel::plain;
  bool has_dropout = false;
  bool clips = false;
  // In shared memory:
  int tile = 0;
  int partials = 0;
  int row_scores = 0;
  int scalars = 0;
  int batch_facts = 0;
  int sums = 0;
  int shared_floats = 0;
  int64_t state = 0;  ///< there, or else that of block 0 in the workspace
  int64_t workspace_floats = 0;
  double step_seconds = 0;        ///< predicted
  NormLayout norms[kMostLayers];  // NOLINT(modernize-avoid-c-arrays): device code reads it
  int column_pieces = 1;          ///< among which a norm's threads divide a column
  int dropout_keys = 0;           ///< in shared memory
  int64_t squares = 0;            ///< in the workspace: of each block's gradients, for clipping
  /// The runs of the optimizer's state that lie in `state`. If there are more, they lie in the
  /// workspace, where `far_runs` has those of each layer's block 0.
  int near_count = 0;
  int64_t far_runs[kMostLayers] = {};  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

/// For a team of so many blocks; nothing if a block's part does not fit in `shared_bytes`.
std::optional<Layout> lay_out(const ChainShape& shape, int blocks, int shared_bytes);

/// The best layout, if it is predicted to beat separate kernels both for a lone job and on a
/// full GPU. It depends on the GPU's model alone, since it decides a job's rounding.
std::optional<Layout> choose_layout(const ChainShape& shape, const Limits& gpu);

/// One block on one core. It saves LibTorch's overhead and multiplies more slowly, so only the
/// smallest chains get it.
std::optional<Layout> choose_cpu_layout(const ChainShape& shape);

}  // namespace packrun::fused_mlp
