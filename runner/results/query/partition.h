#pragma once

#include <algorithm>
#include <vector>

#include "runner/results/table.h"

namespace packrun::results {

/// Groups of rows that agree in some columns. Groups are numbered in the order of their values.
class Partition {
 public:
  explicit Partition(size_t rows) : groups_(rows), count_(std::min<size_t>(rows, 1)) {}

  size_t count() const { return count_; }
  size_t group_of(size_t row) const { return groups_[row]; }

  /// Whether the column tells any rows of a group apart.
  bool is_split_by(const Column& column) const;

  void split_by(const Column& column);

  /// The first row of each group.
  std::vector<size_t> first_rows() const;

 private:
  std::vector<uint64_t> groups_;
  size_t count_;
};

}  // namespace packrun::results
