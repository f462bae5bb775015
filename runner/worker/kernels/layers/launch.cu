// A team is a block, with 32 units. Each of its warps takes 32 lines of a product's left side,
// straight from memory, and they share the right side.
#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/kernels.h"
#include "runner/worker/kernels/layers/layer.h"
#include "runner/worker/kernels/layers/warp_product.cuh"

namespace packrun::layers {
namespace {

constexpr int kUnits = kWarpLines;
constexpr int kWarps = 8;
constexpr int kThreads = kUnits * kWarps;
constexpr int kLeastArchitecture = 80;

#if __CUDA_ARCH__ >= 800

constexpr int kLines = kWarpLines * kWarps;  // of the left side, and terms of the right, at a time
constexpr int kTileStride = kUnits + 4;      // so that few banks collide
constexpr int kTileFloats = kLines * kTileStride;

/// Has zeros beyond its edges.
struct Matrix {
  float* values;
  int height;
  int width;
  bool is_aligned = width % 4 == 0 && reinterpret_cast<size_t>(values) % sizeof(float4) == 0;

  template <bool AlongDepth>
  __device__ static Matrix of(Operand<AlongDepth> side, int lines, int depth) {
    return {const_cast<float*>(side.values), AlongDepth ? lines : depth,
            AlongDepth ? depth : lines};
  }

  __device__ float4 operator()(int down, int across) const {
    const float* const at = values + (down * width + across);
    const int count = down < height ? width - across : 0;
    if (is_aligned) {
      return count > 0 ? *reinterpret_cast<const float4*>(at) : float4{};
    }
    return {count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0,
            count > 3 ? at[3] : 0};
  }

  __device__ void store(int down, int across, const float (&quad)[4]) const {
    float* const at = values + (down * width + across);
    const int count = down < height ? width - across : 0;
    if (is_aligned && count > 0) {
      *reinterpret_cast<float4*>(at) = {quad[0], quad[1], quad[2], quad[3]};
      return;
    }
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      if (index < count) {
        at[index] = quad[index];
      }
    }
  }
};

class BlockTeam {
 public:
  /// With more rows than the tile has, the team's numbers wait where their gradients will be.
  __device__ BlockTeam(float* tile, const Layer& layer)
      : tile_(tile),
        rows_(layer.rows),
        units_(layer.units),
        own_(rows_ <= kLines ? tile : layer.gradient + first_unit()),
        own_stride_(rows_ <= kLines ? kTileStride : units_) {}

  __device__ static int unit() { return first_unit() + lane(); }
  __device__ static bool leads() { return warp() == 0; }

  __device__ static float sum(float part) {
    __shared__ float parts[kThreads];
    __syncthreads();
    parts[threadIdx.x] = part;
    __syncthreads();
    float total = 0;
    for (int other = 0; other < kWarps; ++other) {
      total += parts[other * kUnits + lane()];
    }
    return total;
  }

  template <typename Visit, typename... Array>
  __device__ void for_rows(const Visit& visit, const Array*... arrays) const {
    constexpr int kCount = sizeof...(arrays);
    constexpr int kAhead = kCount > 0 ? 16 : 4;  // of `visit`'s writes, which reads cannot pass
    for (int first = warp(); first < rows_ && unit() < units_; first += kAhead * kWarps) {
      float read[kAhead][kCount + 1];
#pragma unroll
      for (int at = 0; at < kAhead; ++at) {
        const int row = first + at * kWarps < rows_ ? first + at * kWarps : first;
        int index = 0;
        ((read[at][index++] = arrays[row * units_ + unit()]), ...);
        read[at][kCount] = own_[row * own_stride_ + lane()];
      }
#pragma unroll
      for (int at = 0; at < kAhead; ++at) {
        if (const int row = first + at * kWarps; row < rows_) {
          float own = read[at][kCount];
          visit(Cell{row, row * units_ + unit(), own, read[at]});
          if (__float_as_uint(own) != __float_as_uint(read[at][kCount])) {
            own_[row * own_stride_ + lane()] = own;
          }
        }
      }
    }
  }

  template <bool RightAlong>
  __device__ void multiply(const float* left, Operand<RightAlong> right, int depth) const {
    for (int top = 0; top < rows_; top += kLines) {
      const WarpProduct product = add_up(Operand<true>{left}, right, top, rows_, depth);
      product.for_quads<true, RightAlong>([&](int line, int column, const float(&quad)[4]) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          const int row = top + kWarpLines * warp() + line + 8 * index;
          if (row < rows_ && first_unit() + column < units_) {
            own_[row * own_stride_ + column] = quad[index];
          }
        }
      });
    }
    __syncthreads();
  }

  __device__ void find_weight_gradient(const Layer& layer) const {
    const Matrix result{layer.gradients.weight, units_, layer.inputs};
    for (int top = 0; top < layer.inputs; top += kLines) {
      const WarpProduct product =
          add_up(Operand<false>{layer.x}, Operand<false>{layer.gradient}, top, layer.inputs, rows_);
      product.for_quads<false, false>([&](int line, int column, const float(&quad)[4]) {
        result.store(first_unit() + column, top + kWarpLines * warp() + line, quad);
      });
    }
  }

 private:
  __device__ static int first_unit() {
    return blockIdx.x * kUnits;
  }
  __device__ static int warp() {
    return threadIdx.x / kUnits;
  }
  __device__ static int lane() {
    return threadIdx.x % kUnits;
  }

  /// The tile is free again afterwards.
  template <bool LeftAlong, bool RightAlong>
  __device__ WarpProduct add_up(Operand<LeftAlong> left_side, Operand<RightAlong> right_side,
                                int top, int height, int depth) const {
    constexpr int kQuadsAcross = (RightAlong ? kLines : kUnits) / 4;
    constexpr int kStride = RightAlong ? kLines + 16 : kTileStride;
    constexpr int kQuadsOfThread = kLines * kUnits / 4 / kThreads;
    const Matrix left = Matrix::of(left_side, height, depth);
    const Matrix right = Matrix::of(right_side, units_, depth);
    const auto tile = [&](int down, int across) -> float4& {
      return *reinterpret_cast<float4*>(tile_ + down * kStride + across);
    };
    const int line = top + kWarpLines * warp();
    Fragment next = Fragment::load<LeftAlong>(left, line, 0);
    WarpProduct product{};
    __syncthreads();
    for (int first = 0; first < depth; first += kLines) {
      const int down = threadIdx.x / kQuadsAcross;
      const int across = threadIdx.x % kQuadsAcross * 4;
      constexpr int kStep = kThreads / kQuadsAcross;
      float4 quads[kQuadsOfThread];
#pragma unroll
      for (int at = 0; at < kQuadsOfThread; ++at) {
        quads[at] = right((RightAlong ? first_unit() : first) + down + at * kStep,
                          (RightAlong ? first : first_unit()) + across);
      }
#pragma unroll
      for (int at = 0; at < kQuadsOfThread; ++at) {
        tile(down + at * kStep, across) = quads[at];
      }
      __syncthreads();
      const int end = line < height ? min(depth, first + kLines) : 0;
#pragma unroll 1
      for (int term = first; term < end; term += kWarpTerms) {
        const Fragment current = next;
        next = Fragment::load<LeftAlong>(left, line, term + kWarpTerms);
        product.add(current, Fragment::load<RightAlong>(tile, 0, term - first));
      }
      __syncthreads();
    }
    return product;
  }

  float* tile_;
  int rows_;
  int units_;
  float* own_;
  int own_stride_;
};

#endif

template <bool IsBackward>
__global__ void __launch_bounds__(kThreads, 2) layer_kernel(const Layer layer) {
#if __CUDA_ARCH__ >= 800
  __shared__ __align__(sizeof(float4)) float tile[kTileFloats];
  BlockTeam team(tile, layer);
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
