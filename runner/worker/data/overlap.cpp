#include "runner/worker/data/overlap.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runner/worker/kernels/sample_order.h"

namespace packrun::worker {

uint64_t hash_of_bytes(std::string_view bytes) {
  uint64_t hash = 0;
  uint64_t word = 0;
  size_t position = 0;
  for (; position + sizeof(word) <= bytes.size(); position += sizeof(word)) {
    std::memcpy(&word, bytes.data() + position, sizeof(word));
    hash += kernels::mix(word, position);
  }
  for (word = 0; position < bytes.size(); ++position) {
    word = word << 8 | static_cast<unsigned char>(bytes[position]);
  }
  return (hash + kernels::mix(word, position)) & kLargestHash;
}

void SampleHashes::add(std::span<const uint64_t> hashes) {
  constexpr int64_t kLeastKept = int64_t{1} << 18;
  for (const uint64_t hash : hashes) {
    sum_ += kernels::mix(hash, count_ * sizeof(hash));
    if (hash <= limit_) {
      kept_.emplace_back(hash, count_);
    }
    ++count_;
    if (std::ssize(kept_) == 2 * kLeastKept) {
      std::ranges::nth_element(kept_, kept_.begin() + kLeastKept - 1);
      kept_.resize(kLeastKept);
      limit_ = kept_.back().first;
    }
  }
}

uint64_t SampleHashes::content() const {
  return (sum_ + kernels::mix(0, count_ * sizeof(uint64_t))) & kLargestHash;
}

std::vector<uint64_t> SampleHashes::smallest(const SampleSet* part) const {
  std::vector<uint64_t> hashes;
  for (const auto& [hash, sample] : kept_) {
    if (part == nullptr || part->contains(sample)) {
      hashes.push_back(hash);
    }
  }
  return hashes;
}

Sketch SampleHashes::sketch(size_t most, const SampleSet* part) const {
  std::vector<uint64_t> hashes = smallest(part);
  Sketch sketch{.limit = limit_};
  if (hashes.size() > most) {
    const auto last = hashes.begin() + static_cast<int64_t>(most) - 1;
    std::ranges::nth_element(hashes, last);
    sketch.limit = *last;
    hashes.resize(most);
  }
  std::ranges::sort(hashes);
  int64_t singles = 0;
  for (auto first = hashes.begin(); first != hashes.end();) {
    const auto end = std::upper_bound(first, hashes.end(), *first);
    singles += end - first == 1 ? 1 : 0;
    sketch.hashes.push_back(*first);
    first = end;
  }
  // One more, since a small set may have no twins by luck.
  sketch.repeats = 1 - static_cast<double>(singles) / static_cast<double>(hashes.size() + 1);
  return sketch;
}

double share_in(const Sketch& set, std::span<const uint64_t> hashes) {
  // Public data sets have a few strays, which move no score by more than their share.
  constexpr double kStrayShare = 0.01;
  constexpr double kStrays = 2;
  std::vector<uint64_t> tried;
  std::ranges::copy_if(hashes, std::back_inserter(tried),
                       [&](uint64_t hash) { return hash <= set.limit; });
  std::ranges::sort(tried);
  tried.erase(std::ranges::unique(tried).begin(), tried.end());
  const auto count = static_cast<double>(tried.size());
  const auto found = static_cast<double>(std::ranges::count_if(
      tried, [&](uint64_t hash) { return std::ranges::binary_search(set.hashes, hash); }));
  const double by_chance = set.repeats * count;
  const double most = 2 * by_chance + 3 * std::sqrt(by_chance) + kStrayShare * count;
  return found > std::max(most, kStrays) ? found / count : 0;
}

}  // namespace packrun::worker
