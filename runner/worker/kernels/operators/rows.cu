#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/operators/rows.h"

namespace packrun::kernels {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kEnoughBlocks = 264;  // the same on any GPU, since it decides the order of sums
constexpr int kSummedQuads = 16;    // side by side in a block
constexpr int kSummedRows = kThreads / kSummedQuads;
constexpr int kLeastPartRows = 128;
constexpr int kWidenedQuads = 4;  // by a thread

template <typename Number>
struct alignas(kRowAlignment * sizeof(Number)) Four {
  Number at[kRowAlignment];

  template <typename Other>
  __device__ Four<Other> as() const {
    return {{Other(at[0]), Other(at[1]), Other(at[2]), Other(at[3])}};
  }
};

using Floats = Four<float>;
using Bfloats = Four<__nv_bfloat16>;

__device__ void operator+=(Floats& sums, const Floats& terms) {
#pragma unroll
  for (int index = 0; index < kRowAlignment; ++index) {
    sums.at[index] += terms.at[index];
  }
}

int64_t blocks_for(int64_t items, int per_block) {
  return (items + per_block - 1) / per_block;
}

/// Each block along y sums a part of the rows into one row. Along z lie up to two matrices.
template <typename Source, typename Target>
__global__ void column_sums_kernel(const Four<Source>* matrices, int64_t rows, int quads,
                                   Four<Target>* first_target, Four<Target>* second_target) {
  __shared__ Floats partial[kSummedRows][kSummedQuads];
  Four<Target>* target = blockIdx.z == 0 ? first_target : second_target;
  const int quad = blockIdx.x * kSummedQuads + threadIdx.x;
  const bool exists = quad < quads && target != nullptr;
  Floats sums{};
  if (exists) {
    const Four<Source>* column = matrices + blockIdx.z * rows * quads + quad;
#pragma unroll 8
    for (int64_t row = blockIdx.y * kSummedRows + threadIdx.y; row < rows;
         row += gridDim.y * kSummedRows) {
      const Four<Source> terms = column[row * quads];
      sums += terms.template as<float>();
    }
  }
  partial[threadIdx.y][threadIdx.x] = sums;
  __syncthreads();
  if (exists && threadIdx.y == 0) {
    for (int other = 1; other < kSummedRows; ++other) {
      sums += partial[other][threadIdx.x];
    }
    target[int64_t{blockIdx.y} * quads + quad] = sums.as<Target>();
  }
}

template <typename Source, typename Target>
void sum_columns(const Source* matrices, int64_t rows, int columns, int parts, cudaStream_t stream,
                 Target* first_target, Target* second_target = nullptr) {
  const int quads = columns / kRowAlignment;
  const dim3 grid(blocks_for(quads, kSummedQuads), parts, second_target != nullptr ? 2 : 1);
  column_sums_kernel<<<grid, dim3(kSummedQuads, kSummedRows), 0, stream>>>(
      reinterpret_cast<const Four<Source>*>(matrices), rows, quads,
      reinterpret_cast<Four<Target>*>(first_target),
      reinterpret_cast<Four<Target>*>(second_target));
  check_launch();
}

template <typename Number>
void sum_in_parts(const ColumnSums& given, cudaStream_t stream) {
  const auto* matrix = static_cast<const Number*>(given.matrix);
  auto* sums = static_cast<Number*>(given.sums);
  if (const int parts = given.part_count(); parts > 1) {
    sum_columns(matrix, given.rows, given.columns, parts, stream, given.parts);
    sum_columns(given.parts, parts, given.columns, 1, stream, sums);
  } else {
    sum_columns(matrix, given.rows, given.columns, 1, stream, sums);
  }
}

/// A thread's share of its warp's row. Beyond the row's end it has zeros.
template <int Quads>
struct Row {
  static constexpr int kSize = Quads * kRowAlignment;

  Floats quads[Quads];

  __device__ static int place_of(int index) {
    return (index / kRowAlignment * 32 + threadIdx.x % 32) * kRowAlignment + index % kRowAlignment;
  }

  __device__ static Row load(const float* source, int width, float if_null = 0) {
    Row row;
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) {
      const int place = place_of(quad * kRowAlignment);
      row.quads[quad] = place >= width      ? Floats{}
                        : source == nullptr ? Floats{{if_null, if_null, if_null, if_null}}
                                            : *reinterpret_cast<const Floats*>(source + place);
    }
    return row;
  }

  __device__ void store(float* target, int width) const {
#pragma unroll
    for (int quad = 0; quad < Quads; ++quad) {
      if (const int place = place_of(quad * kRowAlignment); place < width) {
        *reinterpret_cast<Floats*>(target + place) = quads[quad];
      }
    }
  }

  __device__ float& operator[](int index) {
    return quads[index / kRowAlignment].at[index % kRowAlignment];
  }

  template <typename Visit>
  __device__ static void for_each(const Visit& visit) {
#pragma unroll
    for (int index = 0; index < kSize; ++index) {
      visit(index);
    }
  }

  /// Over the whole row, of `term(index)`.
  template <typename Term>
  __device__ static float mean(int width, const Term& term) {
    float sum = 0;
    for_each([&](int index) { sum += place_of(index) < width ? term(index) : 0; });
    for (int distance = 16; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(~0U, sum, distance);
    }
    return sum / width;
  }
};

template <int Quads>
__global__ void __launch_bounds__(kThreads)
    layer_norm_kernel(const __grid_constant__ LayerNorm norm) {
  using Own = Row<Quads>;
  const int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / 32;
  if (row >= norm.rows) {
    return;
  }
  Own x = Own::load(norm.input + row * norm.width, norm.width);
  Own weight = Own::load(norm.weight, norm.width, 1);
  Own bias = Own::load(norm.bias, norm.width);
  const float mean = Own::mean(norm.width, [&](int at) { return x[at]; });
  Own::for_each([&](int at) { x[at] -= mean; });
  const float factor =
      rsqrtf(Own::mean(norm.width, [&](int at) { return x[at] * x[at]; }) + norm.epsilon);
  Own::for_each([&](int at) { x[at] = x[at] * factor * weight[at] + bias[at]; });
  x.store(norm.output + row * norm.width, norm.width);
  if (threadIdx.x % 32 == 0) {
    norm.means[row] = mean;
    norm.inverse_deviations[row] = factor;
  }
}

template <int Quads>
__device__ void store_sum_of_warps(const Row<Quads>& own, int width, float* target) {
  __shared__ alignas(Floats) float rows[kWarps][32 * Row<Quads>::kSize];
  __syncthreads();
  own.store(rows[threadIdx.x / 32], width);
  __syncthreads();
  for (int place = threadIdx.x; place < width; place += kThreads) {
    float sum = 0;
    for (const auto& row : rows) {
      sum += row[place];
    }
    target[place] = sum;
  }
}

template <int Quads>
__global__ void __launch_bounds__(kThreads)
    layer_norm_backward_kernel(const __grid_constant__ LayerNorm norm) {
  using Own = Row<Quads>;
  Own weight = Own::load(norm.weight, norm.width, 1);
  Own of_weight{};
  Own of_bias{};
  for (int64_t row = blockIdx.x * kWarps + threadIdx.x / 32; row < norm.rows;
       row += gridDim.x * kWarps) {
    Own x = Own::load(norm.input + row * norm.width, norm.width);
    Own slope = Own::load(norm.output + row * norm.width, norm.width);
    const float mean = norm.means[row];
    const float factor = norm.inverse_deviations[row];
    Own::for_each([&](int at) {
      x[at] = (x[at] - mean) * factor;
      of_weight[at] += slope[at] * x[at];
      of_bias[at] += slope[at];
      slope[at] *= weight[at];
    });
    if (norm.input_gradient != nullptr) {
      const float shift = Own::mean(norm.width, [&](int at) { return slope[at]; });
      const float along = Own::mean(norm.width, [&](int at) { return slope[at] * x[at]; });
      Own::for_each([&](int at) { slope[at] = (slope[at] - shift - x[at] * along) * factor; });
      slope.store(norm.input_gradient + row * norm.width, norm.width);
    }
  }
  if (norm.parts != nullptr) {
    store_sum_of_warps(of_weight, norm.width, norm.parts + blockIdx.x * norm.width);
    store_sum_of_warps(of_bias, norm.width, norm.parts + (gridDim.x + blockIdx.x) * norm.width);
  }
}

/// The one whose warps hold a row of that width in the fewest registers.
template <bool Backward, int Quads = 1>
auto layer_norm_kernel_for(int width) {
  constexpr int kWidest = 32 * Row<Quads>::kSize;
  if constexpr (kWidest < LayerNorm::kWidest) {
    if (width > kWidest) {
      return layer_norm_kernel_for<Backward, Quads + (Quads < 4 ? 1 : 2)>(width);
    }
  }
  return Backward ? layer_norm_backward_kernel<Quads> : layer_norm_kernel<Quads>;
}

__global__ void widening_kernel(const Bfloats* __restrict__ source, Floats* __restrict__ target,
                                int64_t quads) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kWidenedQuads + threadIdx.x;
  Bfloats loaded[kWidenedQuads];
#pragma unroll
  for (int own = 0; own < kWidenedQuads; ++own) {
    loaded[own] = source[min(first + own * kThreads, quads - 1)];
  }
#pragma unroll
  for (int own = 0; own < kWidenedQuads; ++own) {
    if (first + own * kThreads < quads) {
      target[first + own * kThreads] = loaded[own].as<float>();
    }
  }
}

}  // namespace

int ColumnSums::part_count() const {
  const int64_t across = blocks_for(columns, kSummedQuads * kRowAlignment);
  return std::clamp<int64_t>(rows / kLeastPartRows, 1, blocks_for(kEnoughBlocks, across));
}

void launch(const ColumnSums& sums, void* stream) {
  const auto sum = sums.is_bfloat16 ? sum_in_parts<__nv_bfloat16> : sum_in_parts<float>;
  sum(sums, static_cast<cudaStream_t>(stream));
}

int LayerNorm::part_count() const {
  return std::min<int64_t>(blocks_for(rows, kWarps), kEnoughBlocks);
}

void launch_forward(const LayerNorm& norm, void* stream) {
  const auto kernel = layer_norm_kernel_for<false>(norm.width);
  kernel<<<blocks_for(norm.rows, kWarps), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(norm);
  check_launch();
}

void launch_backward(const LayerNorm& norm, void* stream) {
  const auto kernel = layer_norm_kernel_for<true>(norm.width);
  const int blocks = norm.parts != nullptr ? norm.part_count() : blocks_for(norm.rows, kWarps);
  kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(norm);
  check_launch();
  if (norm.parts != nullptr) {
    sum_columns(norm.parts, blocks, norm.width, 1, static_cast<cudaStream_t>(stream),
                norm.weight_gradient, norm.bias_gradient);
  }
}

void widen(const void* source, float* target, int64_t count, void* stream) {
  const int64_t quads = count / kRowAlignment;
  widening_kernel<<<blocks_for(quads, kThreads * kWidenedQuads), kThreads, 0,
                    static_cast<cudaStream_t>(stream)>>>(static_cast<const Bfloats*>(source),
                                                         reinterpret_cast<Floats*>(target), quads);
  check_launch();
}

}  // namespace packrun::kernels
