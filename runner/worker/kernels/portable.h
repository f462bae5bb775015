#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

/// Marks a function that the CPU and the GPU both run, so that one test of it covers both.
#ifdef __CUDACC__
#define PACKRUN_PORTABLE __host__ __device__ __forceinline__
/// The same, for one that would take registers from its caller's loops.
#define PACKRUN_NOT_INLINED __host__ __device__ __noinline__
#else
#define PACKRUN_PORTABLE inline
#define PACKRUN_NOT_INLINED inline
#endif

/// Before a loop: its arrays must stay in a GPU's registers, or else its code must stay small.
#ifdef __CUDA_ARCH__
#define PACKRUN_UNROLLED _Pragma("unroll")
#define PACKRUN_ROLLED _Pragma("unroll 1")
#else
#define PACKRUN_UNROLLED
#define PACKRUN_ROLLED
#endif

namespace packrun::kernels {

// A GPU's exactly rounded division and root take many times as long as these, above all for a zero.
// They are within two units in the last place.

PACKRUN_PORTABLE float quick_quotient(float dividend, float divisor) {
#ifdef __CUDA_ARCH__
  return __fdividef(dividend, divisor);
#else
  return dividend / divisor;
#endif
}

PACKRUN_PORTABLE float quick_root(float square) {
#ifdef __CUDA_ARCH__
  float root;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(square));
  return root;
#else
  return std::sqrt(square);
#endif
}

/// The nearest bfloat16, with ties to even.
PACKRUN_PORTABLE float nearest_bf16(float number) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(number), "f"(0.0F));
  return __uint_as_float(pair);
#else
  uint32_t bits = 0;
  std::memcpy(&bits, &number, sizeof(bits));
  bits = (bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000;
  float rounded = 0;
  std::memcpy(&rounded, &bits, sizeof(bits));
  return std::isnan(number) ? number : rounded;
#endif
}

}  // namespace packrun::kernels
