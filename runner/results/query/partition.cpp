#include "runner/results/query/partition.h"

#include <utility>

namespace packrun::results {

bool Partition::is_split_by(const Column& column) const {
  std::vector<const Cell*> seen(count_);
  for (size_t row = 0; row < groups_.size(); ++row) {
    const Cell& cell = column[row];
    const Cell* before = std::exchange(seen[groups_[row]], &cell);
    if (before != nullptr && before != &cell && *before != cell &&
        (cell_less(*before, cell) || cell_less(cell, *before))) {
      return true;
    }
  }
  return false;
}

void Partition::split_by(const Column& column) {
  if (!is_split_by(column)) {
    return;
  }
  const std::vector<uint32_t> ranks = column.ranks(groups_.size());
  for (size_t row = 0; row < groups_.size(); ++row) {
    groups_[row] = groups_[row] << 32 | ranks[row];
  }
  std::vector<uint64_t> keys = groups_;
  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  for (uint64_t& group : groups_) {
    group = std::ranges::lower_bound(keys, group) - keys.begin();
  }
  count_ = keys.size();
}

std::vector<size_t> Partition::first_rows() const {
  std::vector<size_t> rows(count_);
  for (size_t row = groups_.size(); row-- > 0;) {
    rows[groups_[row]] = row;
  }
  return rows;
}

}  // namespace packrun::results
