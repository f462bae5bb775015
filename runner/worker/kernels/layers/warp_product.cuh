// A warp's product of two sides of 32 lines, on tensor cores. It takes three in TF32: of the
// numbers' leading parts, and of each side's remainder. That keeps 22 of float32's 24 bits.
#pragma once

#include <cstdint>

namespace packrun::layers {

constexpr int kWarpLines = 32;

#if __CUDA_ARCH__ >= 800

constexpr int kWarpTerms = 16;

/// A thread's four terms of four lines. The order of neither matters to the instruction, so they
/// are those that lie together in memory.
struct Fragment {
  float at[4][4];

  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int member() { return threadIdx.x % 4; }

  template <bool AlongDepth>
  __device__ static int line_of(int group, int slot) {
    return AlongDepth ? 8 * slot + group : 4 * group + slot;
  }

  /// `quad_at(down, across)` gives four numbers as they lie in memory.
  template <bool AlongDepth, typename QuadAt>
  __device__ static Fragment load(const QuadAt& quad_at, int first_line, int first_term) {
    Fragment fragment;
    const int term = first_term + 4 * member();
#pragma unroll
    for (int down = 0; down < 4; ++down) {
      const float4 quad = AlongDepth
                              ? quad_at(first_line + line_of<true>(group(), down), term)
                              : quad_at(term + down, first_line + line_of<false>(group(), 0));
      const float numbers[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int across = 0; across < 4; ++across) {
        (AlongDepth ? fragment.at[down][across] : fragment.at[across][down]) = numbers[across];
      }
    }
    return fragment;
  }
};

struct WarpProduct {
  float sums[2][4][4];  ///< by pair of the left side's slots, and by the right side's slot

  /// Tensor cores round toward zero, so they get only short sums, and the small parts first.
  __device__ void add(const Fragment& left, const Fragment& right) {
    const Halves lefts[] = {left.at[0], left.at[1], left.at[2], left.at[3]};
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      const Halves across = right.at[slot];
#pragma unroll
      for (int pair = 0; pair < 2; ++pair) {
        const Halves& upper = lefts[2 * pair];
        const Halves& lower = lefts[2 * pair + 1];
        float part[4] = {};
        multiply(part, upper.rest, lower.rest, across.leading);
        multiply(part, upper.leading, lower.leading, across.rest);
        multiply(part, upper.leading, lower.leading, across.leading);
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          sums[pair][slot][index] += part[index];
        }
      }
    }
  }

  /// `take(line, column, quad)` gets the sums of the left side's slots, from that line on.
  template <bool LeftAlong, bool RightAlong, typename Take>
  __device__ void for_quads(const Take& take) const {
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const int slot = at / 2;
      const int odd = at % 2;
      const float quad[] = {sums[0][slot][odd], sums[0][slot][odd + 2], sums[1][slot][odd],
                            sums[1][slot][odd + 2]};
      take(Fragment::line_of<LeftAlong>(Fragment::group(), 0),
           Fragment::line_of<RightAlong>(2 * Fragment::member() + odd, slot), quad);
    }
  }

 private:
  using Terms = uint32_t[4];

  struct Halves {
    Terms leading, rest;

    __device__ Halves(const float (&terms)[4]) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        leading[at] = (__float_as_uint(terms[at]) + 0x1000U) & 0xffffe000U;
        rest[at] = __float_as_uint(terms[at] - __uint_as_float(leading[at]));
      }
    }
  };

  __device__ static void multiply(float (&part)[4], const Terms& upper, const Terms& lower,
                                  const Terms& right) {
#pragma unroll
    for (int at = 0; at < 4; at += 2) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
          "{%8,%9}, {%0,%1,%2,%3};"
          : "+f"(part[0]), "+f"(part[1]), "+f"(part[2]), "+f"(part[3])
          : "r"(upper[at]), "r"(lower[at]), "r"(upper[at + 1]), "r"(lower[at + 1]), "r"(right[at]),
            "r"(right[at + 1]));
    }
  }
};

#endif

}  // namespace packrun::layers
