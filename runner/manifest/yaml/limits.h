// What a manifest may ask for. docs/reference/manifest.md states the same figures.
#pragma once

#include <cstddef>

namespace packrun::manifest {

inline constexpr size_t kMaxFileBytes = size_t{16} << 20;
inline constexpr size_t kMaxDepth = 32;
inline constexpr size_t kMaxWrittenItems = 1'500'000;
inline constexpr size_t kMaxAliasedValues = 1'000'000;
inline constexpr size_t kMaxJobs = 1'000'000;

}  // namespace packrun::manifest
