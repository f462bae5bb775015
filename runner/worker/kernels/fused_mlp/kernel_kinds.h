#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "runner/worker/kernels/portable.h"

namespace packrun::fused_mlp {

/// The kernel is compiled once for each of these, so that what a job does not use takes none of its
/// registers. `recipe` has dropout too, and `full` adds norms, clipping and layers without biases.
/// `bf16` has all that, and rounds the factors of its products.
enum class Kernel : uint8_t { plain, recipe, dropout, full, bf16 };

inline constexpr std::array kKernels{Kernel::plain, Kernel::recipe, Kernel::dropout, Kernel::full,
                                     Kernel::bf16};

PACKRUN_PORTABLE constexpr bool is_full(Kernel kernel) {
  return kernel == Kernel::full || kernel == Kernel::bf16;
}
PACKRUN_PORTABLE constexpr bool has_recipe(Kernel kernel) {
  return kernel == Kernel::recipe || is_full(kernel);
}
PACKRUN_PORTABLE constexpr bool may_drop(Kernel kernel) {
  return kernel != Kernel::plain;
}

/// Calls `visit` with the kernel as a constant.
template <typename Visit>
void with_kernel(Kernel kernel, const Visit& visit) {
  switch (kernel) {
    case Kernel::plain:
      return visit(std::integral_constant<Kernel, Kernel::plain>{});
    case Kernel::recipe:
      return visit(std::integral_constant<Kernel, Kernel::recipe>{});
    case Kernel::dropout:
      return visit(std::integral_constant<Kernel, Kernel::dropout>{});
    case Kernel::full:
      return visit(std::integral_constant<Kernel, Kernel::full>{});
    case Kernel::bf16:
      return visit(std::integral_constant<Kernel, Kernel::bf16>{});
  }
}

}  // namespace packrun::fused_mlp
