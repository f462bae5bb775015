#include "runner/worker/kernels/fused_mlp/layout.h"

#include <algorithm>
#include <cmath>

#include "runner/worker/kernels/fused_mlp/tiles.h"
#include "runner/worker/kernels/fused_mlp/training.h"
#include "runner/worker/kernels/gather.h"
#include "runner/worker/kernels/update_rule.h"

namespace packrun::fused_mlp {
namespace {

constexpr int64_t kWidestLayer = 1 << 16;
constexpr int64_t kLargestBatch = 1024;
constexpr int kLeastSplitDepth = 16;
constexpr int kNarrowestTile = 32;
constexpr int kMostColumnPieces = 16;
// Gathered batches should stay in the L2 cache.
constexpr int64_t kChunkFloats = 1 << 18;

// One multiprocessor's speeds in the fused kernel, and the whole GPU's in separate kernels, from an
// H100. Only their ratios decide anything.
constexpr double kProductsPerSecond = 130e9;
constexpr double kFetchedFloatsPerSecond = 20e9;
constexpr double kUpdatedFloatsPerSecond = 25e9;
constexpr double kLayerSeconds = 1.5e-6;
constexpr double kTileSeconds = 0.6e-6;
constexpr double kMeetingSeconds = 1.2e-6;
constexpr double kSeparateLayerSeconds = 26e-6;
constexpr double kPackedLayerSeconds = 2.5e-6;
constexpr double kSeparateProductsPerSecond = 150e9;  // for each multiprocessor
// What a whole recipe takes beyond its parts.
constexpr double kRecipeSeconds = 2.7e-6;
// The kernel with every option takes this many times as long as its parts add up to.
constexpr double kFullKernelFactor = 2.1;
// Counted in the code: the multiplications that take as long as one value's dropout or norm.
// Separate kernels are taken to do both for nothing, so the rule errs toward them.
constexpr double kDropoutProducts = 12;
constexpr double kNormProducts = 60;
// A tile rounds 32 factors for its 64 multiplications, at half their rate.
constexpr double kRoundingProducts = 1;
// The same for a core.
constexpr int kCoreCacheBytes = 1 << 20;
constexpr double kCoreProductsPerSecond = 5e9;
constexpr double kLibTorchLayerSeconds = 30e-6;

int round_up(int64_t value, int64_t multiple) {
  return static_cast<int>((value + multiple - 1) / multiple * multiple);
}

/// Hands out consecutive stretches that start on a quad.
struct Allotter {
  int64_t used = 0;

  int64_t take(int64_t floats) {
    const int64_t start = used;
    used += (floats + 3) / 4 * 4;
    return start;
  }
  int take_shared(int64_t floats) { return static_cast<int>(take(floats)); }
};

Kernel kernel_for(const ChainShape& shape) {
  if (shape.is_bf16) {
    return Kernel::bf16;
  }
  const bool has_norm = shape.norms != decltype(shape.norms){};
  if (has_norm || shape.clips || shape.lacks_biases) {
    return Kernel::full;
  }
  return shape.has_recipe ? Kernel::recipe : shape.has_dropout ? Kernel::dropout : Kernel::plain;
}

void split_layers(const ChainShape& shape, Layout& layout) {
  const auto part_of = [&](int width) {
    return round_up((width + layout.blocks - 1) / layout.blocks, kGranule);
  };
  for (int index = 0; index < layout.layer_count; ++index) {
    LayerLayout& layer = layout.layers[index];
    const bool is_last = index + 1 == layout.layer_count;
    layer.inputs = static_cast<int>(shape.widths[index]);
    layer.outputs = static_cast<int>(shape.widths[index + 1]);
    layer.units = is_last ? round_up(layer.outputs, kGranule) : part_of(layer.outputs);
    layer.depth = is_last ? part_of(layer.inputs) : round_up(layer.inputs, kGranule);
    layout.norms[index].kind = shape.norms.at(index);
  }
}

void allot_norm(Layout& layout, int index, Allotter& shared, Allotter& workspace) {
  NormLayout& norm = layout.norms[index];
  const int units = layout.layers[index].units;
  const int64_t rows = layout.padded_rows;
  const bool by_rows = norm.kind == Norm::layer;
  norm.values = layout.state_floats;
  layout.state_floats += layout.padded_rows * stride_of(units);
  norm.lines = shared.take_shared(kLineFloats * (by_rows ? rows : units));
  norm.gradients = shared.take_shared(2 * units);
  norm.exchange = workspace.take(by_rows ? 4 * layout.blocks * rows : 0);
}

/// Everything but the tile and the optimizer's state.
void allot(Layout& layout, Allotter& shared, Allotter& workspace) {
  const int64_t rows = layout.padded_rows;
  int64_t partials = int64_t{kThreads} * sizeof(kernels::RowSource) / sizeof(float);
  for (int index = 0; index < layout.layer_count; ++index) {
    LayerLayout& layer = layout.layers[index];
    const bool is_last = index + 1 == layout.layer_count;
    const int64_t tiles = rows * layer.units / 16;
    layer.splits = static_cast<int>(
        std::clamp<int64_t>(kThreads / tiles, 1, std::max(1, layer.depth / kLeastSplitDepth)));
    partials = std::max(partials, layer.splits * rows * layer.units);
    const bool has_norm = layout.norms[index].kind != Norm::none;
    const int64_t parameters = int64_t{layer.units} * (stride_of(layer.depth) + (has_norm ? 3 : 1));
    layer.parameters = shared.take_shared(parameters);
    layer.parameter_count = static_cast<int>(parameters);
    layer.values =
        shared.take_shared(index + 2 == layout.layer_count ? rows * stride_of(layer.units) : 0);
    layer.slopes = shared.take_shared(rows * stride_of(layer.units));
    layer.state = layout.state_floats;
    layout.state_floats +=
        static_cast<int>((layout.near_count + (layout.clips ? 1 : 0)) * parameters);
    layout.far_runs[index] =
        workspace.take(layout.blocks * parameters * (layout.state_count - layout.near_count));
    if (has_norm) {
      allot_norm(layout, index, shared, workspace);
    }
    if (index + 2 < layout.layer_count) {
      layer.whole_values = workspace.take(rows * layout.blocks * layer.units);
    }
    if (index > 0) {  // The last layer's are used by turns.
      layer.shares =
          workspace.take(layout.blocks * rows * (is_last ? 2 * layer.units : layer.depth));
    }
  }
  layout.partials = shared.take_shared(partials);
  layout.row_scores = shared.take_shared(2 * rows);
  layout.scalars =
      shared.take_shared(kMostChunkSteps * sizeof(kernels::StepScalars) / sizeof(float));
  layout.batch_facts = shared.take_shared(
      has_recipe(layout.kernel) ? kMostChunkSteps * sizeof(BatchFacts) / sizeof(float) : 0);
  layout.sums = shared.take_shared(2 * sizeof(double) / sizeof(float));
  layout.dropout_keys = shared.take_shared(
      layout.has_dropout ? kMostChunkSteps * sizeof(uint64_t) / sizeof(float) : 0);
  layout.squares = workspace.take(layout.clips ? layout.blocks : 0);
}

/// Returns the width of the widest tile that is fetched.
int cut_tiles(int64_t widest, Layout& layout) {
  int fetched = 0;
  for (int index = 0; index < layout.layer_count; ++index) {
    LayerLayout& layer = layout.layers[index];
    const bool is_last = index + 1 == layout.layer_count;
    const int64_t tiles = is_last ? 1 : (layer.depth + widest - 1) / widest;
    layer.tile_width = round_up((layer.depth + tiles - 1) / tiles, kGranule);
    layer.split_width = round_up((layer.tile_width + layer.splits - 1) / layer.splits, 4);
    layer.forward_tiles = Divisor::of(layout.padded_rows * layer.units / 16);
    layer.unit_quads = Divisor::of(layer.units / 4);
    layer.depth_quads = Divisor::of(layer.depth / 4);
    layer.tile_quads = Divisor::of(layer.tile_width / 4);
    fetched = std::max(fetched, is_last ? 0 : layer.tile_width);
  }
  return fetched;
}

/// The multiplications of one block in one step.
double products_of(const Layout& layout) {
  double products = 0;
  for (int index = 0; index < layout.layer_count; ++index) {
    const LayerLayout& layer = layout.layers[index];
    products += (index == 0 ? 2.0 : 3.0) * layout.padded_rows * layer.units * layer.depth;
  }
  return products;
}

/// As many multiplications as take the time of its dropout, norms and rounding.
double pointwise_products_of(const Layout& layout) {
  double products = layout.kernel == Kernel::bf16 ? kRoundingProducts * products_of(layout) : 0;
  for (int index = 0; index + 1 < layout.layer_count; ++index) {
    products += layout.padded_rows * layout.layers[index].units *
                ((layout.has_dropout ? kDropoutProducts : 0) +
                 (layout.norms[index].kind != Norm::none ? kNormProducts : 0));
  }
  return products;
}

/// What dropout, norms and clipping add to a step.
double predict_option_seconds(const Layout& layout) {
  // A norm goes over its values six times, and clipping over the gradients three times.
  double touched = 0;
  double seconds = layout.clips ? kLayerSeconds + kMeetingSeconds : 0;
  for (int index = 0; index < layout.layer_count; ++index) {
    const LayerLayout& layer = layout.layers[index];
    touched += layout.clips ? 3 * layer.parameter_count : 0;
    if (const Norm norm = layout.norms[index].kind; norm != Norm::none) {
      touched += 6 * layout.padded_rows * layer.units;
      seconds += 2 * kLayerSeconds + (norm == Norm::layer ? 2 * kMeetingSeconds : 0);
    }
  }
  return seconds + pointwise_products_of(layout) / kProductsPerSecond +
         touched / kUpdatedFloatsPerSecond +
         (layout.state_is_shared ? 0 : touched / kFetchedFloatsPerSecond);
}

double predict_step_seconds(const Layout& layout, int64_t batches_per_step) {
  // A batch that ends no step touches only the sum of the gradients.
  const double ending = 1 / static_cast<double>(batches_per_step);
  const double touched = ending * layout.state_count + (1 - ending);
  const auto rows = static_cast<double>(layout.padded_rows);
  const bool is_split = layout.near_count < layout.state_count;
  const double touched_afar = !layout.state_is_shared ? touched
                              : is_split              ? touched - ending * layout.near_count
                                                      : 0;
  double fetched = 0;
  double seconds =
      predict_option_seconds(layout) + (layout.kernel == Kernel::recipe ? kRecipeSeconds : 0);
  for (int index = 0; index < layout.layer_count; ++index) {
    const LayerLayout& layer = layout.layers[index];
    seconds += kLayerSeconds + (ending + touched) * layer.parameter_count / kUpdatedFloatsPerSecond;
    fetched += 2 * touched_afar * layer.parameter_count;
    if (index + 1 == layout.layer_count) {
      fetched += layout.blocks * rows * layer.units;
      seconds += kMeetingSeconds;
      continue;
    }
    const int tiles = (layer.depth + layer.tile_width - 1) / layer.tile_width;
    const int passes = tiles == 1 && index + 2 == layout.layer_count ? 1 : 2;
    fetched += (passes + (index == 0 ? 0 : 2)) * rows * layer.depth;
    seconds += passes * tiles * kTileSeconds + (index == 0 ? 0 : 2 * kMeetingSeconds);
  }
  return seconds + products_of(layout) / kProductsPerSecond + fetched / kFetchedFloatsPerSecond;
}

/// How much of the optimizer's state is in shared memory.
enum class Near { all, moments, none };

std::optional<Layout> lay_out(const ChainShape& shape, int blocks, int shared_bytes, Near near) {
  const bool state_is_shared = near != Near::none;
  Layout layout;
  layout.blocks = blocks;
  layout.layer_count = static_cast<int>(shape.widths.size()) - 1;
  layout.padded_rows = round_up(shape.batch_size, kGranule);
  layout.state_count = shape.state_count;
  layout.near_count = shape.state_count - (near == Near::moments ? shape.recipe_count : 0);
  layout.state_is_shared = state_is_shared;
  layout.kernel = kernel_for(shape);
  layout.has_dropout = shape.has_dropout;
  layout.clips = shape.clips;
  layout.column_pieces = std::min(layout.padded_rows / 4, kMostColumnPieces);
  layout.chunk_steps = static_cast<int>(std::clamp<int64_t>(
      kChunkFloats / (shape.batch_size * shape.widths.front()), 1, kMostChunkSteps));
  split_layers(shape, layout);
  int deepest = 0;
  for (int index = 0; index < layout.layer_count; ++index) {
    const LayerLayout& layer = layout.layers[index];
    if (int64_t{layer.units} * layer.depth > shared_bytes) {
      return std::nullopt;  // and no offset overflows
    }
    deepest = std::max(deepest, index + 1 < layout.layer_count ? layer.depth : 0);
  }
  Allotter shared;
  Allotter workspace;
  allot(layout, shared, workspace);
  layout.state = state_is_shared ? shared.take(layout.state_floats)
                                 : workspace.take(int64_t{blocks} * layout.state_floats);

  const int64_t room = shared_bytes / int64_t{sizeof(float)} - shared.used;
  const int64_t widest = (room / layout.padded_rows - stride_of(0)) / kGranule * kGranule;
  if (widest < std::min(deepest, kNarrowestTile)) {
    return std::nullopt;
  }
  const int tile_width = cut_tiles(widest, layout);
  layout.tile = shared.take_shared(int64_t{layout.padded_rows} * stride_of(tile_width));
  layout.shared_floats = static_cast<int>(shared.used);
  layout.workspace_floats = workspace.used;
  layout.step_seconds = predict_step_seconds(layout, shape.batches_per_step) *
                        (is_full(layout.kernel) ? kFullKernelFactor : 1);
  return layout;
}

bool beats_separate_kernels(const Layout& layout, const Limits& gpu) {
  const double computing =
      layout.blocks * products_of(layout) / (kSeparateProductsPerSecond * gpu.multiprocessors);
  const int teams = gpu.multiprocessors / layout.blocks;
  return layout.step_seconds < layout.layer_count * kSeparateLayerSeconds + computing &&
         layout.step_seconds < teams * (layout.layer_count * kPackedLayerSeconds + computing);
}

}  // namespace

std::optional<Layout> lay_out(const ChainShape& shape, int blocks, int shared_bytes) {
  if (shape.widths.size() < 3 || shape.widths.size() > kMostLayers + 1 ||
      shape.batch_size > kLargestBatch ||
      *std::max_element(shape.widths.begin(), shape.widths.end()) > kWidestLayer) {
    return std::nullopt;
  }
  std::optional<Layout> best;
  for (const Near near : {Near::all, Near::moments, Near::none}) {
    if (near == Near::moments && kernel_for(shape) != Kernel::recipe) {
      continue;  // the others have no registers to spare
    }
    const std::optional<Layout> layout = lay_out(shape, blocks, shared_bytes, near);
    if (layout && (!best || layout->step_seconds < best->step_seconds)) {
      best = layout;
    }
  }
  return best;
}

std::optional<Layout> choose_layout(const ChainShape& shape, const Limits& gpu) {
  // A full GPU wants many steps from all its teams. A lone job, which counts half as much, wants a
  // short step.
  const auto cost = [&](const Layout& layout) {
    const int teams = gpu.multiprocessors / layout.blocks;
    return layout.step_seconds / teams * std::sqrt(layout.step_seconds);
  };
  std::optional<Layout> best;
  for (int blocks = 1; blocks <= gpu.most_blocks; ++blocks) {
    const std::optional<Layout> layout = lay_out(shape, blocks, gpu.shared_bytes);
    if (layout && beats_separate_kernels(*layout, gpu) && (!best || cost(*layout) < cost(*best))) {
      best = layout;
    }
  }
  return best;
}

std::optional<Layout> choose_cpu_layout(const ChainShape& shape) {
  std::optional<Layout> layout = lay_out(shape, 1, kCoreCacheBytes);
  if (!layout) {
    return std::nullopt;
  }
  layout->step_seconds =
      (products_of(*layout) + pointwise_products_of(*layout)) / kCoreProductsPerSecond;
  return layout->step_seconds < layout->layer_count * kLibTorchLayerSeconds ? layout : std::nullopt;
}

}  // namespace packrun::fused_mlp
