#include "runner/worker/data/sample_set.h"

#include <algorithm>
#include <bit>

namespace packrun::worker {

void SampleSet::look_up(std::span<int64_t> places) const {
  int64_t next_place = 0;
  int64_t next_sample = 0;
  for (int64_t& item : places) {
    const int64_t place = item;
    if (place == next_place) {
      item = find(next_sample, 0);
    } else {
      const auto block = std::ranges::upper_bound(members_before_, place) - 1;
      item = find((block - members_before_.begin()) * kBlockBits, place - *block);
    }
    next_place = place + 1;
    next_sample = item + 1;
  }
}

int64_t SampleSet::find(int64_t first, int64_t skipped) const {
  int64_t index = first / kWordBits;
  uint64_t word = words_.at(index) & (~uint64_t{0} << (first % kWordBits));
  while (word == 0 || (skipped > 0 && std::popcount(word) <= skipped)) {
    skipped -= std::popcount(word);
    word = words_.at(++index);
  }
  for (; skipped > 0; --skipped) {
    word &= word - 1;
  }
  return index * kWordBits + std::countr_zero(word);
}

}  // namespace packrun::worker
