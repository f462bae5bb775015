#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace packrun::worker {

/// Some of a split's samples, in about a bit for each, so that a fold costs little beside its
/// table.
class SampleSet {
 public:
  /// Those of the split's `samples` for which `is_member(sample)` holds.
  template <typename Predicate>
  SampleSet(int64_t samples, const Predicate& is_member)
      : samples_(samples), words_((samples + kWordBits - 1) / kWordBits) {
    for (int64_t sample = 0; sample < samples; ++sample) {
      if (sample % kBlockBits == 0) {
        members_before_.push_back(size_);
      }
      if (is_member(sample)) {
        words_[sample / kWordBits] |= uint64_t{1} << (sample % kWordBits);
        ++size_;
      }
    }
  }

  int64_t size() const { return size_; }
  int64_t split_size() const { return samples_; }
  bool contains(int64_t sample) const {
    return ((words_[sample / kWordBits] >> (sample % kWordBits)) & 1U) != 0;
  }

  /// Replaces each place among the members, in their ascending order, by the member that has it.
  void look_up(std::span<int64_t> places) const;

 private:
  static constexpr int64_t kWordBits = 64;
  static constexpr int64_t kBlockBits = 8 * kWordBits;

  /// Passes over `skipped` members from the sample `first` on.
  int64_t find(int64_t first, int64_t skipped) const;

  int64_t samples_;
  int64_t size_ = 0;
  std::vector<uint64_t> words_;
  std::vector<int64_t> members_before_;  ///< each block
};

}  // namespace packrun::worker
