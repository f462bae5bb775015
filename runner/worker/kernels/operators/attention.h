// Attention in bfloat16 over a sequence so short that one block holds all of a head's scores.
// Flash attention pads such a sequence to its tiles, and takes four kernels to go back repeatably.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/fused_mlp/dropout.h"

namespace packrun::kernels {

struct Attention {
  static constexpr int kMostPositions = 128;
  static constexpr int kWidestHead = 64;
  static constexpr int kAlignment = 8;  ///< numbers, of each row and of the width

  /// By sample, head, position and a last axis, whose stride is 1 unless it is the mask's.
  struct Tensor {
    void* data = nullptr;
    int64_t sample_stride = 0;
    int64_t head_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };

  int samples = 0;
  int heads = 0;
  int queries = 0;
  int keys = 0;
  int width = 0;
  float scale = 1;
  bool is_causal = false;
  bool mask_is_bool = false;  ///< or else it is added to the scores
  fused_mlp::Dropout dropout = {};
  const int64_t* seed = nullptr;  ///< null without dropout

  Tensor query = {};
  Tensor key = {};
  Tensor value = {};
  Tensor mask = {};
  Tensor output = {};  ///< going back, its gradient
  Tensor query_gradient = {};
  Tensor key_gradient = {};
  Tensor value_gradient = {};
};

/// It goes back if it has gradients to write. That takes compute capability 8.0, and `stream` is a
/// cudaStream_t.
void launch(const Attention& attention, void* stream);

}  // namespace packrun::kernels
