// A team is a block, with 32 units. Its products run on tensor cores, each as three of TF32: of the
// numbers' leading parts, and of each side's remainder. That keeps 22 of float32's 24 bits.
#include <cuda_pipeline.h>
#include <mma.h>

#include <type_traits>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/layers/layer.h"

namespace packrun::layers {
namespace {

constexpr int kUnits = 32;
constexpr int kWarps = 8;
constexpr int kThreads = kUnits * kWarps;
constexpr int kLeastArchitecture = 80;

#if __CUDA_ARCH__ >= 800

namespace wmma = nvcuda::wmma;

constexpr int kLines = 32 * kWarps;  // of the left side, at a time
constexpr int kTerms = 16;           // of each sum, at a time
constexpr int kLeftFloats = kLines * (kTerms + 4);
constexpr int kStageFloats = kLeftFloats + kUnits * (kTerms + 4);

/// A side's part of a stage: `Lines` by kTerms, laid out as it is in memory, and padded with zeros.
template <bool AlongDepth, int Lines>
struct Tile {
  static constexpr int kHeight = AlongDepth ? Lines : kTerms;
  static constexpr int kWidth = AlongDepth ? kTerms : Lines;
  static constexpr int kStride = kWidth + (AlongDepth ? 4 : 8);  // so that no two banks collide

  static __device__ int place(int line, int term) {
    return AlongDepth ? line * kStride + term : term * kStride + line;
  }

  static __device__ void fetch(float* tile, Operand<AlongDepth> from, int first_line, int lines,
                               int first_term, int terms) {
    const int top = AlongDepth ? first_line : first_term;
    const int left = AlongDepth ? first_term : first_line;
    const int height = (AlongDepth ? lines : terms) - top;
    const int width = (AlongDepth ? terms : lines) - left;
    const bool is_aligned = from.stride % 4 == 0 && reinterpret_cast<size_t>(from.values) % 16 == 0;
#pragma unroll
    for (int first = 0; first < kHeight * kWidth / 4; first += kThreads) {
      const int quad = first + threadIdx.x;
      const int down = quad / (kWidth / 4);
      const int across = quad % (kWidth / 4) * 4;
      if (down >= kHeight) {
        break;
      }
      const float* source = from.values + (top + down) * from.stride + left + across;
      auto* const target = reinterpret_cast<float4*>(tile + down * kStride + across);
      const int count = down < height ? width - across : 0;
      if (is_aligned && count >= 4) {
        __pipeline_memcpy_async(target, source, sizeof(float4));
      } else {
        *target = {count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0,
                   count > 3 ? source[3] : 0};
      }
    }
  }
};

template <typename Use, typename Order>
struct Halves {
  wmma::fragment<Use, 16, 16, 8, wmma::precision::tf32, Order> leading, rest;

  __device__ void load(const float* start, int stride) {
    wmma::load_matrix_sync(rest, start, stride);
#pragma unroll
    for (int at = 0; at < rest.num_elements; ++at) {
      leading.x[at] = __uint_as_float((__float_as_uint(rest.x[at]) + 0x1000U) & 0xffffe000U);
      rest.x[at] -= leading.x[at];
    }
  }
};

class BlockTeam {
 public:
  __device__ BlockTeam(float* shared, int units) : shared_(shared), units_(units) {}

  __device__ int unit() const { return blockIdx.x * kUnits + lane(); }
  __device__ static bool leads() { return warp() == 0; }

  /// Over the members that have this unit. The team has then seen all that it wrote.
  __device__ float sum(float part) const {
    __syncthreads();
    shared_[threadIdx.x] = part;
    __syncthreads();
    float total = 0;
    for (int other = 0; other < kWarps; ++other) {
      total += shared_[other * kUnits + lane()];
    }
    return total;
  }

  /// With both arrays' numbers for each of this member's rows. It reads ahead of `visit`'s writes.
  template <typename Visit>
  __device__ void for_rows(const float* one, const float* other, int rows,
                           const Visit& visit) const {
    constexpr int kAhead = 8;
    for (int first = warp(); first < rows && unit() < units_; first += kAhead * kWarps) {
      float2 read[kAhead];
#pragma unroll
      for (int at = 0; at < kAhead; ++at) {
        const int place = (first + at * kWarps < rows ? first + at * kWarps : first) * units_;
        read[at] = {one[place + unit()], other[place + unit()]};
      }
#pragma unroll
      for (int at = 0; at < kAhead; ++at) {
        if (first + at * kWarps < rows) {
          visit(first + at * kWarps, read[at].x, read[at].y);
        }
      }
    }
  }

  /// `take` gets each line's product with each of the team's units. If the left side is along the
  /// depth, a member gets those of its own rows and unit.
  template <bool LeftAlong, bool RightAlong, typename Take>
  __device__ void multiply(Operand<LeftAlong> left, Operand<RightAlong> right, int height,
                           int depth, const Take& take) const {
    constexpr int kStride = (LeftAlong ? kUnits : kLines) + 4;
    for (int top = 0; top < height; top += kLines) {
      Sums sums[2][2];
      add_up(sums, left, right, top, height, depth);
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const int line = 32 * warp() + 16 * (at / 2);
        const int column = 16 * (at % 2);
        wmma::store_matrix_sync(
            shared_ + (LeftAlong ? line * kStride + column : column * kStride + line),
            sums[at / 2][at % 2], kStride, LeftAlong ? wmma::mem_row_major : wmma::mem_col_major);
      }
      __syncthreads();
#pragma unroll 4
      for (int at = 0; at < 32; ++at) {
        const int line = LeftAlong ? warp() + at * kWarps : threadIdx.x;
        const int column = LeftAlong ? lane() : at;
        const int of_unit = blockIdx.x * kUnits + column;
        if (top + line < height && of_unit < units_) {
          take(top + line, of_unit,
               shared_[LeftAlong ? line * kStride + column : column * kStride + line]);
        }
      }
    }
  }

 private:
  using Sums = wmma::fragment<wmma::accumulator, 16, 16, 8, float>;

  __device__ static int warp() {
    return threadIdx.x / kUnits;
  }
  __device__ static int lane() {
    return threadIdx.x % kUnits;
  }

  /// Each warp has 32 lines.
  template <bool LeftAlong, bool RightAlong>
  __device__ void add_up(Sums (&sums)[2][2], Operand<LeftAlong> left, Operand<RightAlong> right,
                         int top, int height, int depth) const {
    using Left = Tile<LeftAlong, kLines>;
    using Right = Tile<RightAlong, kUnits>;
    const auto stage_of = [&](int term) { return shared_ + term / kTerms % 2 * kStageFloats; };
    const auto fetch = [&](int term) {
      Left::fetch(stage_of(term), left, top, height, term, depth);
      Right::fetch(stage_of(term) + kLeftFloats, right, blockIdx.x * kUnits, units_, term, depth);
      __pipeline_commit();
    };
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      wmma::fill_fragment(sums[at / 2][at % 2], 0);
    }
    __syncthreads();
    fetch(0);
    for (int term = 0; term < depth; term += kTerms) {
      __pipeline_wait_prior(0);
      __syncthreads();
      if (term + kTerms < depth) {
        fetch(term + kTerms);
      }
      if (top + 32 * warp() >= height) {
        continue;
      }
      const float* const stage = stage_of(term);
      Halves<wmma::matrix_b, std::conditional_t<RightAlong, wmma::col_major, wmma::row_major>>
          rights[2][2];
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        rights[at / 2][at % 2].load(stage + kLeftFloats + Right::place(at / 2 * 16, at % 2 * 8),
                                    Right::kStride);
      }
#pragma unroll
      for (int down = 0; down < 2; ++down) {
        Halves<wmma::matrix_a, std::conditional_t<LeftAlong, wmma::row_major, wmma::col_major>>
            lefts[2];
        lefts[0].load(stage + Left::place(32 * warp() + 16 * down, 0), Left::kStride);
        lefts[1].load(stage + Left::place(32 * warp() + 16 * down, 8), Left::kStride);
#pragma unroll
        for (int across = 0; across < 2; ++across) {
          add_products(sums[down][across], lefts, rights[across]);
        }
      }
    }
    __syncthreads();
  }

  /// Tensor cores round toward zero, so they get only short sums, and the small parts first.
  template <typename Left, typename Right>
  __device__ static void add_products(Sums& sums, const Left (&left)[2], const Right (&right)[2]) {
    Sums part;
    wmma::fill_fragment(part, 0);
#pragma unroll
    for (int at = 0; at < 2; ++at) {
      wmma::mma_sync(part, left[at].rest, right[at].leading, part);
      wmma::mma_sync(part, left[at].leading, right[at].rest, part);
    }
    wmma::mma_sync(part, left[0].leading, right[0].leading, part);
    wmma::mma_sync(part, left[1].leading, right[1].leading, part);
#pragma unroll
    for (int at = 0; at < part.num_elements; ++at) {
      sums.x[at] += part.x[at];
    }
  }

  float* shared_;
  int units_;
};

#endif

template <bool IsBackward>
__global__ void __launch_bounds__(kThreads, 2) layer_kernel(const Layer layer) {
#if __CUDA_ARCH__ >= 800
  __shared__ __align__(32) float shared[2 * kStageFloats];
  BlockTeam team(shared, layer.units);
  if constexpr (IsBackward) {
    backward(layer, team);
  } else {
    forward(layer, team);
  }
#endif
}

}  // namespace

bool gpu_has_kernels() {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, layer_kernel<false>);
  kernels::check_launch();
  return attributes.ptxVersion >= kLeastArchitecture;
}

}  // namespace packrun::layers

void packrun::kernels::CudaKernels::run(const layers::Pass& pass) const {
  using namespace layers;
  const auto kernel = pass.is_backward ? layer_kernel<true> : layer_kernel<false>;
  const int blocks = (pass.layer.units + kUnits - 1) / kUnits;
  kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream_)>>>(pass.layer);
  check_launch();
}
