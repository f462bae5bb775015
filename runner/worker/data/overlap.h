// Whether two sets hold the same samples, told from a hash of each sample's inputs.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace packrun::worker {

/// Few enough that any reader of JSON keeps them exactly. Weights record hashes, so neither this
/// nor the functions below may change.
inline constexpr uint64_t kLargestHash = (uint64_t{1} << 52) - 1;

uint64_t hash_of_bytes(std::string_view bytes);

/// Of a whole split, in order.
uint64_t hash_of_samples(std::span<const uint64_t> hashes);

/// Stands for a set of samples by its smallest hashes, which are a random part of it.
struct Sketch {
  std::vector<uint64_t> hashes;   ///< distinct, ascending
  uint64_t limit = kLargestHash;  ///< every hash of the set up to this is among them
  /// The share of samples that equal another of the set. About as many of any fresh samples of the
  /// same kind will equal one of it.
  double repeats = 0;
};

Sketch sketch_of(std::vector<uint64_t> hashes, size_t most);

/// The share of the samples that are in the set, or 0 if chance explains it.
double share_in(const Sketch& set, std::span<const uint64_t> hashes);

}  // namespace packrun::worker
