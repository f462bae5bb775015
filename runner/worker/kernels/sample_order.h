// The order in which a pass visits its samples. It is a function of the seed, the pass and the
// position alone, so the CPU and a GPU agree on it and there is no state to keep.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

/// SplitMix64's output function, over two numbers.
PACKRUN_PORTABLE uint64_t mix(uint64_t key, uint64_t value) {
  uint64_t bits = key + (value + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Where a random permutation of [0, count), chosen by `key`, sends `position`.
///
/// A Feistel network permutes a power of four; applying it until the result is in range permutes
/// the range.
PACKRUN_PORTABLE int64_t permute(uint64_t key, int64_t count, int64_t position) {
  constexpr int kRounds = 8;
  int half_bits = 3;  // narrower halves shuffle unevenly
  while ((int64_t{1} << (2 * half_bits)) < count) {
    ++half_bits;
  }
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(position);
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t mixed = left ^ (mix(key, right * kRounds + round) & mask);
      left = right;
      right = mixed;
    }
    value = (left << half_bits) | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

/// Batches are numbered from 0 through all the passes over a split.
struct SampleOrder {
  int64_t samples = 0;
  int64_t batch_size = 0;  ///< at most `samples`
  bool shuffle = false;
  uint64_t seed = 0;
  bool drops_last = false;  ///< a pass leaves out a last batch that is short

  PACKRUN_PORTABLE int64_t batches_per_pass() const {
    return (samples + (drops_last ? 0 : batch_size - 1)) / batch_size;
  }

  /// Fewer than `batch_size` only in the last batch of a pass.
  PACKRUN_PORTABLE int64_t rows_in(int64_t batch) const {
    const int64_t left = samples - batch % batches_per_pass() * batch_size;
    return left < batch_size ? left : batch_size;
  }

  /// The sample in a row of a batch. Rows past the end of a pass wrap around.
  PACKRUN_PORTABLE int64_t sample_at(int64_t batch, int64_t row) const {
    const int64_t position = (batch % batches_per_pass() * batch_size + row) % samples;
    return shuffle ? permute(pass_key(batch), samples, position) : position;
  }

  /// Random bits for one sample in one pass.
  PACKRUN_PORTABLE uint64_t draw_for(int64_t batch, int64_t sample) const {
    return mix(~pass_key(batch), static_cast<uint64_t>(sample));
  }

  PACKRUN_PORTABLE uint64_t pass_key(int64_t batch) const {
    return mix(mix(seed, 0), static_cast<uint64_t>(batch / batches_per_pass()));
  }
};

}  // namespace packrun::kernels
