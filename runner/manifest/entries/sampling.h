// The draws of `sweep.random`. Job ids are made of them, so they never change: they use integer
// arithmetic and correctly rounded operations alone, and no library's distributions or logarithms.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace packrun::manifest {

/// The random numbers of one key. Each depends on the seed, the key and its own index, and on
/// nothing else in the sweep.
class Draws {
 public:
  Draws(int64_t seed, std::string_view key);

  /// From 0 to `count` - 1.
  size_t choice(size_t sample, size_t count) const { return bits(sample) % count; }

  // For all of these `low` is below `high`, and both can be drawn.

  int64_t integer(size_t sample, int64_t low, int64_t high) const;
  /// `low` is at least 1.
  int64_t log_integer(size_t sample, int64_t low, int64_t high) const;

  /// As text of six digits, or more if the bounds are close, so that a table shows it exactly.
  std::string uniform(size_t sample, double low, double high) const;
  /// Likewise. `low` is above 0.
  std::string log_uniform(size_t sample, double low, double high) const;

 private:
  uint64_t bits(size_t sample) const;

  uint64_t stream_;
};

}  // namespace packrun::manifest
