// Work on many short rows, for which PyTorch's general kernels reach a fraction of the bandwidth.
// Every sum has a fixed order. Each `stream` is a cudaStream_t.
#pragma once

#include <cstdint>

namespace packrun::kernels {

/// A thread moves this many numbers at once, so each row's start and length must be multiples.
constexpr int kRowAlignment = 4;

/// Of a matrix of float32 or bfloat16, whose type they have.
struct ColumnSums {
  const void* matrix = nullptr;
  int64_t rows = 0;
  int columns = 0;
  bool is_bfloat16 = false;
  float* parts = nullptr;  ///< room for part_count() rows
  void* sums = nullptr;

  int part_count() const;
};

void launch(const ColumnSums& sums, void* stream);

/// In float32. Null stands for what the layer lacks, or for a gradient that is not wanted.
struct LayerNorm {
  static constexpr int kWidest = 1024;

  int64_t rows = 0;
  int width = 0;
  float epsilon = 0;
  const float* input = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  float* means = nullptr;
  float* inverse_deviations = nullptr;
  float* output = nullptr;  ///< going back, its gradient
  float* input_gradient = nullptr;
  float* weight_gradient = nullptr;
  float* bias_gradient = nullptr;
  float* parts = nullptr;  ///< for either of the last two, room for twice part_count() rows

  int part_count() const;
};

void launch_forward(const LayerNorm& norm, void* stream);
void launch_backward(const LayerNorm& norm, void* stream);

/// From bfloat16 to float32.
void widen(const void* source, float* target, int64_t count, void* stream);

}  // namespace packrun::kernels
