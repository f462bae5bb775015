#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace packrun::worker {

/// A number for each sample of a split. Each takes a byte for as long as all fit in one, since
/// floats would be half as large as a narrow table.
class SampleLabels {
 public:
  SampleLabels() = default;
  /// `count` is how many there will be.
  explicit SampleLabels(size_t count) : count_(count) {}

  /// Takes in those of the next samples.
  void add(std::span<const float> labels) {
    const auto is_byte = [](float label) {
      return label >= 0 && label <= UINT8_MAX && label == std::floor(label);
    };
    if (floats_.empty() && std::ranges::all_of(labels, is_byte)) {
      bytes_.reserve(count_);
      bytes_.insert(bytes_.end(), labels.begin(), labels.end());
      return;
    }
    const std::vector<uint8_t> earlier = std::exchange(bytes_, {});
    floats_.reserve(count_);
    floats_.insert(floats_.end(), earlier.begin(), earlier.end());
    floats_.insert(floats_.end(), labels.begin(), labels.end());
  }

  size_t size() const { return bytes_.size() + floats_.size(); }
  float operator[](size_t sample) const {
    return floats_.empty() ? static_cast<float>(bytes_[sample]) : floats_[sample];
  }

  template <typename Visit>
  void visit_all(const Visit& visit) const {
    std::ranges::for_each(bytes_, visit);
    std::ranges::for_each(floats_, visit);
  }

 private:
  size_t count_ = 0;
  // One of them is empty.
  std::vector<uint8_t> bytes_;
  std::vector<float> floats_;
};

}  // namespace packrun::worker
