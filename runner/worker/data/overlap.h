// Whether two sets hold the same samples, told from a hash of each sample's inputs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "runner/worker/data/sample_set.h"

namespace packrun::worker {

/// Few enough that any reader of JSON keeps them exactly. Weights record hashes, so neither this
/// nor the functions below may change.
inline constexpr uint64_t kLargestHash = (uint64_t{1} << 52) - 1;

uint64_t hash_of_bytes(std::string_view bytes);

/// Stands for a set of samples by its smallest hashes, which are a random part of it.
struct Sketch {
  std::vector<uint64_t> hashes;   ///< distinct, ascending
  uint64_t limit = kLargestHash;  ///< every hash of the set up to this is among them
  /// The share of samples that equal another of the set. About as many of any fresh samples of the
  /// same kind will equal one of it.
  double repeats = 0;
};

/// The hashes of a split's samples. Of a large one it keeps only the smallest.
class SampleHashes {
 public:
  /// Takes in those of the next samples.
  void add(std::span<const uint64_t> hashes);

  /// A hash of them all, in order.
  uint64_t content() const;

  // These are of the samples in `part`, or of all if that is null.

  std::vector<uint64_t> smallest(const SampleSet* part = nullptr) const;
  Sketch sketch(size_t most, const SampleSet* part = nullptr) const;

 private:
  std::vector<std::pair<uint64_t, int64_t>> kept_;  ///< a hash, and its sample
  uint64_t limit_ = kLargestHash;
  uint64_t sum_ = 0;
  int64_t count_ = 0;
};

/// The share of the samples that are in the set, or 0 if chance explains it.
double share_in(const Sketch& set, std::span<const uint64_t> hashes);

}  // namespace packrun::worker
