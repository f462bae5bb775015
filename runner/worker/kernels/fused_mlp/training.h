// Many whole training steps of one job, as the arguments of one kernel.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/fused_mlp/dropout.h"
#include "runner/worker/kernels/fused_mlp/layout.h"
#include "runner/worker/kernels/fused_mlp/pointwise.h"
#include "runner/worker/kernels/gather.h"
#include "runner/worker/kernels/label_rule.h"
#include "runner/worker/kernels/update_rule.h"

namespace packrun::fused_mlp {

/// The job's own tensors, which are read at the start of a launch and written at its end.
struct LayerTensors {
  float* weights = nullptr;       ///< outputs x inputs
  float* biases = nullptr;        ///< null if it has none
  float* weight_state = nullptr;  ///< as kernels::TensorUpdate has it
  float* bias_state = nullptr;
  Activation activation = Activation::identity;  ///< none follows the last layer
};

/// What few jobs have, and so is left to a kernel of its own, which keeps the other's registers
/// free. That one also applies mixup, accumulation and averaging.
struct Recipe {
  struct Rates {
    float learning_rate = 0;
    float weight_decay = 0;
  };

  // NOLINTBEGIN(modernize-avoid-c-arrays): device code reads them
  Rates weight_rates[kMostLayers];
  Rates bias_rates[kMostLayers];
  // NOLINTEND(modernize-avoid-c-arrays)
  int moment_count = 0;  ///< UpdateRule::state_count()
  kernels::LabelRule labels;
  double* label_sums = nullptr;  ///< as kernels::CrossEntropy has them
};

/// What that kernel works out for each batch, a chunk at a time.
struct BatchFacts {
  kernels::Accumulation::Role role;
  float rate_factor;
  float own_share;
  float label_weight;
  float label_count;
};

/// A tensor that is trained; all null for one that a layer lacks.
struct Parameter {
  float* values = nullptr;
  float* state = nullptr;
  Recipe::Rates rates;
};

struct NormTensors {
  Parameter parameters[2];  // NOLINT(modernize-avoid-c-arrays): scales, then shifts
  float epsilon = 0;
  // For batch norm, and null if it keeps no statistics. Each batch updates them in place.
  float momentum = 0;
  float* running_means = nullptr;
  float* running_variances = nullptr;
  int64_t* batch_count = nullptr;
};

/// What a hidden layer may have beside its activation.
struct LayerOptions {
  NormTensors norm;  ///< before it
  Dropout dropout;   ///< after it
};

struct Training {
  static constexpr int kInputField = 0;
  static constexpr int kTargetField = 1;

  Layout layout;
  LayerTensors layers[kMostLayers];  // NOLINT(modernize-avoid-c-arrays): device code reads it
  kernels::UpdateRule rule;
  Loss loss = Loss::cross_entropy;
  /// Its `batches` are the steps to take. Its destinations hold `layout.chunk_steps` batches.
  kernels::Gather gather;
  int64_t* position = nullptr;  ///< what `gather.first_batch` points to; the launch moves it on
  double* sums = nullptr;       ///< loss, then right answers
  float* workspace = nullptr;
  Recipe recipe = {};
  LayerOptions options[kMostLayers] = {};  // NOLINT(modernize-avoid-c-arrays): device code reads it
};

}  // namespace packrun::fused_mlp
