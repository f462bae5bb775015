#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <algorithm>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/operators/attention.h"

namespace packrun::kernels {
namespace {

using Number = __nv_bfloat16;

constexpr int kSide = 16;    // of the squares that tensor cores multiply; a warp has so many rows
constexpr int kPadding = 8;  // after each row in shared memory, to spread the rows over its banks

/// In shared memory the queries come first, then the output's gradient, and then the keys and the
/// values. Going back, scores later take the place of the last two.
template <int Keys, int Width, bool Backward>
constexpr int shared_numbers(int rows) {
  const int of_keys = 2 * Keys * (Width + kPadding);
  return Backward ? 2 * rows * (Width + kPadding) + std::max(of_keys, rows * (Keys + kPadding))
                  : rows * (Width + kPadding) + of_keys;
}

#if __CUDA_ARCH__ >= 800

/// A thread's pairs of a square's quarters: upper left, lower left, upper right, lower right.
struct Square {
  uint32_t pairs[4];

  __device__ float operator[](int index) const {
    return __uint_as_float(index % 2 == 0 ? pairs[index / 2] << 16 : pairs[index / 2] & ~0xffffU);
  }

  __device__ void zero_negatives() {
#pragma unroll
    for (uint32_t& pair : pairs) {
      asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0));
    }
  }

  /// Neighbours swap pairs, so that each row goes out in one piece of 32 bytes.
  __device__ void store(Number* corner, int64_t stride, int height, int width) const {
    const bool is_odd = threadIdx.x % 2 == 1;
    const int column = threadIdx.x % 2 * 8 + threadIdx.x / 2 % 2 * 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t other = __shfl_xor_sync(~0U, is_odd ? pairs[half] : pairs[half + 2], 1);
      if (const int row = 8 * half + threadIdx.x % 32 / 4; row < height && column < width) {
        *reinterpret_cast<uint2*>(corner + row * stride + column) =
            is_odd ? uint2{other, pairs[half + 2]} : uint2{pairs[half], other};
      }
    }
  }
};

template <int Columns>
struct SharedMatrix {
  static constexpr int kStride = Columns + kPadding;

  Number* numbers;

  /// What lies outside `height` and `width` becomes zero. The copy is only started.
  __device__ void fill(int rows, const Number* source, int64_t stride, int height,
                       int width) const {
#pragma unroll 1
    for (unsigned at = 8 * threadIdx.x; at < rows * Columns; at += 8 * blockDim.x) {
      const int row = at / Columns;
      const int column = at % Columns;
      const bool exists = row < height && column < width;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(row, column)),
                   "l"(exists ? source + row * stride + column : source), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }

  __device__ Square square(int row, int column) const {
    Square loaded;
    auto& [a, b, c, d] = loaded.pairs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address(row + threadIdx.x % 16, column + threadIdx.x % 32 / 16 * 8))
                 : "memory");
    return loaded;
  }

  __device__ Square transposed_square(int row, int column) const {
    Square loaded;
    auto& [a, b, c, d] = loaded.pairs;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(c), "=r"(b), "=r"(d)
                 : "r"(address(row + threadIdx.x % 16, column + threadIdx.x % 32 / 16 * 8))
                 : "memory");
    return loaded;
  }

  __device__ uint32_t address(int row, int column) const {
    return __cvta_generic_to_shared(numbers + row * kStride + column);
  }
};

/// A warp's 16 rows of a matrix. Four neighbouring threads share an upper and a lower row.
template <int Columns>
struct Strip {
  static constexpr int kSquares = Columns / kSide;

  float at[Columns / 2] = {};  ///< in the order of the squares and their pairs

  __device__ static int half_of(int index) { return index / 2 % 2; }
  __device__ static int row_of(int index) { return 8 * half_of(index) + threadIdx.x % 32 / 4; }
  __device__ static int column_of(int index) {
    return index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
  }

  /// Adds `left` times the transpose of `right_at(column)` to each square.
  template <typename RightAt>
  __device__ void add_products(const Square& left, const RightAt& right_at) {
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      const Square right = right_at(square * kSide);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float* sums = at + 8 * square + 4 * half;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]),
              "r"(right.pairs[half]), "r"(right.pairs[half + 2]));
      }
    }
  }

  __device__ void round_into(Square (&squares)[kSquares], float factor = 1) const {
#pragma unroll
    for (int index = 0; index < Columns / 2; index += 2) {
      const __nv_bfloat162_raw pair =
          __floats2bfloat162_rn(at[index] * factor, at[index + 1] * factor);
      squares[index / 8].pairs[index / 2 % 4] = pair.x | static_cast<uint32_t>(pair.y) << 16;
    }
  }
};

template <typename Combine>
__device__ void combine_rows(float (&halves)[2], const Combine& combine) {
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    float& own = halves[step / 2];
    own = combine(own, __shfl_xor_sync(~0U, own, 1 + step % 2));
  }
}

__device__ void sum_rows(float (&halves)[2]) {
  combine_rows(halves, [](float one, float other) { return one + other; });
}

/// Unlike __expf(), it spends nothing on results below 1e-38.
__device__ float exponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695041F));
  return x;
}

template <int Keys, int Width>
class Head {
 public:
  using Rows = SharedMatrix<Width>;
  using Scores = Strip<Keys>;

  __device__ Head(const Attention& attention, Number* shared, bool goes_back)
      : given_(attention),
        first_row_(threadIdx.x / 32 * kSide),
        rows_(blockDim.x / 32 * kSide),
        queries_{shared},
        gradients_{shared + rows_ * Rows::kStride},
        keys_{gradients_.numbers + (goes_back ? rows_ * Rows::kStride : 0)},
        values_{keys_.numbers + Keys * Rows::kStride} {
    load(queries_, rows_, given_.query, given_.queries);
    load(keys_, Keys, given_.key, given_.keys);
    load(values_, Keys, given_.value, given_.keys);
    if (goes_back) {
      load(gradients_, rows_, given_.output, given_.queries);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

  __device__ void forward() const {
    Square weights[kSquares];
    find_weights(weights);
    drop(weights);
    store(times(weights, values_), given_.dropout.scale, given_.output, first_row_, given_.queries);
  }

  __device__ void backward() const {
    Square weights[kSquares];
    find_weights(weights);
    Scores slopes = products(gradients_, values_);
    float means[2] = {};
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      const float weight = weights[index / 8][index % 8];
      slopes.at[index] *= weight < 0 ? 0 : weight;
      means[Scores::half_of(index)] += slopes.at[index];
    }
    sum_rows(means);
    Square of_scores[kSquares];
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      slopes.at[index] -= fabsf(weights[index / 8][index % 8]) * means[Scores::half_of(index)];
    }
    slopes.round_into(of_scores);
    const float scale = given_.scale * given_.dropout.scale;
    store(times(of_scores, keys_), scale, given_.query_gradient, first_row_, given_.queries);
    store_transposed_product(of_scores, queries_, scale, given_.key_gradient);
    drop(weights);
    store_transposed_product(weights, gradients_, given_.dropout.scale, given_.value_gradient);
  }

 private:
  static constexpr int kSquares = Scores::kSquares;

  template <typename Element = Number>
  __device__ Element* own(const Attention::Tensor& tensor) const {
    return static_cast<Element*>(tensor.data) + blockIdx.x / given_.heads * tensor.sample_stride +
           blockIdx.x % given_.heads * tensor.head_stride;
  }

  __device__ void load(Rows target, int rows, const Attention::Tensor& source, int height) const {
    target.fill(rows, own(source), source.row_stride, height, given_.width);
  }

  __device__ void store(const Strip<Width>& strip, float factor, const Attention::Tensor& target,
                        int first_row, int height) const {
    Square squares[Width / kSide];
    strip.round_into(squares, factor);
    Number* corner = own(target) + first_row * target.row_stride;
#pragma unroll
    for (int column = 0; column < Width; column += kSide) {
      squares[column / kSide].store(corner + column, target.row_stride, height - first_row,
                                    given_.width - column);
    }
  }

  /// Of the warp's rows of `left` with all of `right`.
  __device__ Scores products(Rows left, Rows right) const {
    Scores sums;
#pragma unroll
    for (int term = 0; term < Width; term += kSide) {
      sums.add_products(left.square(first_row_, term),
                        [&](int key) { return right.square(key, term); });
    }
    return sums;
  }

  __device__ static Strip<Width> times(const Square (&scores)[kSquares], Rows right) {
    Strip<Width> sums;
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      sums.add_products(scores[square], [&](int column) {
        return right.transposed_square(square * kSide, column);
      });
    }
    return sums;
  }

  /// It sums over all the warps' queries, and overwrites the keys and the values.
  __device__ void store_transposed_product(const Square (&scores)[kSquares], Rows right,
                                           float factor, const Attention::Tensor& target) const {
    const SharedMatrix<Keys> all{keys_.numbers};
    __syncthreads();
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      scores[square].store(all.numbers + first_row_ * all.kStride + square * kSide, all.kStride,
                           kSide, kSide);
    }
    __syncthreads();
#pragma unroll 1
    for (int key = first_row_; key < given_.keys; key += rows_) {
      Strip<Width> sums;
#pragma unroll 1
      for (int query = 0; query < rows_; query += kSide) {
        sums.add_products(all.transposed_square(query, key),
                          [&](int column) { return right.transposed_square(query, column); });
      }
      store(sums, factor, target, key, given_.keys);
    }
  }

  __device__ int query_of(int half) const {
    return first_row_ + Scores::row_of(2 * half);
  }

  template <typename Element, typename Apply>
  __device__ void apply_mask(Scores& scores, const Apply& apply) const {
    const auto row_for = [&](int half) {
      return own<const Element>(given_.mask) +
             min(query_of(half), given_.queries - 1) * given_.mask.row_stride;
    };
    const Element* rows[] = {row_for(0), row_for(1)};
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      const int key = min(Scores::column_of(index), given_.keys - 1);
      apply(scores.at[index], rows[Scores::half_of(index)][key * given_.mask.column_stride]);
    }
  }

  /// The softmax of the scores. A weight that dropout takes is negative.
  __device__ void find_weights(Square (&weights)[kSquares]) const {
    Scores scores = products(queries_, keys_);
#pragma unroll
    for (float& score : scores.at) {
      score *= given_.scale;
    }
    if (given_.mask_is_bool) {
      apply_mask<bool>(scores, [](float& score, bool sees) { score = sees ? score : -INFINITY; });
    } else if (given_.mask.data != nullptr) {
      apply_mask<Number>(scores,
                         [](float& score, Number bias) { score += __bfloat162float(bias); });
    }
    const auto last_key = [&](int half) {
      return min(given_.keys - 1, given_.is_causal ? query_of(half) : Keys);
    };
    const int last_keys[] = {last_key(0), last_key(1)};
    float most[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      const bool sees = Scores::column_of(index) <= last_keys[Scores::half_of(index)];
      scores.at[index] = sees ? scores.at[index] : -INFINITY;
      most[Scores::half_of(index)] = fmaxf(most[Scores::half_of(index)], scores.at[index]);
    }
    combine_rows(most, [](float one, float other) { return fmaxf(one, other); });
    // As in PyTorch, a query that may see no key gives zeros.
    float totals[2] = {};
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      const int half = Scores::half_of(index);
      scores.at[index] = exponential(scores.at[index] - (most[half] == -INFINITY ? 0 : most[half]));
      totals[half] += scores.at[index];
    }
    sum_rows(totals);
    const float factors[] = {totals[0] == 0 ? 0 : 1 / totals[0],
                             totals[1] == 0 ? 0 : 1 / totals[1]};
#pragma unroll
    for (int index = 0; index < Keys / 2; ++index) {
      scores.at[index] *= factors[Scores::half_of(index)];
    }
    if (given_.seed != nullptr) {
      const uint64_t key = mix(*given_.seed, blockIdx.x);
#pragma unroll
      for (int index = 0; index < Keys / 2; ++index) {
        const float factor = given_.dropout.factor(key, 0, query_of(Scores::half_of(index)),
                                                   Scores::column_of(index));
        scores.at[index] = factor == 0 ? -scores.at[index] : scores.at[index];
      }
    }
    scores.round_into(weights);
  }

  __device__ static void drop(Square (&weights)[kSquares]) {
#pragma unroll
    for (Square& square : weights) {
      square.zero_negatives();
    }
  }

  const Attention& given_;
  int first_row_;
  int rows_;  ///< of all the warps
  Rows queries_;
  Rows gradients_;
  Rows keys_;
  Rows values_;
};

#endif

/// On a multiprocessor. With more, too many registers would spill.
template <int Keys, bool Backward>
constexpr int kLeastBlocks = Backward ? (Keys <= 96 ? 2 : 1) : (Keys <= 64 ? 3 : 2);

template <int Keys, int Width, bool Backward>
__global__ void __launch_bounds__(Attention::kMostPositions / kSide * 32,
                                  kLeastBlocks<Keys, Backward>)
    attention_kernel(const __grid_constant__ Attention attention) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ uint4 shared[];
  const Head<Keys, Width> head(attention, reinterpret_cast<Number*>(shared), Backward);
  if constexpr (Backward) {
    head.backward();
  } else {
    head.forward();
  }
#else
  __trap();
#endif
}

template <int Keys, int Width, bool Backward>
void launch_kernel(const Attention& attention, cudaStream_t stream) {
  const auto kernel = attention_kernel<Keys, Width, Backward>;
  const auto bytes = [](int rows) {
    return shared_numbers<Keys, Width, Backward>(rows) * static_cast<int>(sizeof(Number));
  };
  const int warps = (attention.queries - 1) / kSide + 1;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       bytes(Attention::kMostPositions));
  kernel<<<attention.samples * attention.heads, 32 * warps, bytes(kSide * warps), stream>>>(
      attention);
  check_launch();
}

/// The smallest that holds a head.
template <bool Backward, int Keys = 32>
auto launch_for(const Attention& attention) {
  if constexpr (Keys < Attention::kMostPositions) {
    if (attention.keys > Keys) {
      return launch_for<Backward, Keys + 32>(attention);
    }
  }
  return attention.width <= 32 ? launch_kernel<Keys, 32, Backward>
                               : launch_kernel<Keys, Attention::kWidestHead, Backward>;
}

}  // namespace

void launch(const Attention& attention, void* stream) {
  const bool goes_back = attention.query_gradient.data != nullptr;
  const auto launch = goes_back ? launch_for<true>(attention) : launch_for<false>(attention);
  launch(attention, static_cast<cudaStream_t>(stream));
}

}  // namespace packrun::kernels
