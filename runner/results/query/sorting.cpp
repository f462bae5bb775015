#include "runner/results/query/sorting.h"

#include <algorithm>

#include "runner/results/query/ranking.h"

namespace packrun::results {

Table sorted(const Table& table, const std::vector<SortKey>& keys) {
  std::vector<size_t> rows = table.row_indices();
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
    const Column& column = table.at(key->column);
    const std::vector<uint32_t> ranks = column.ranks(table.rows());
    std::ranges::stable_sort(rows, {}, [&](size_t row) {
      const int64_t rank = ranks[row];
      return key->descending && !is_missing(column[row]) ? -rank - 1 : rank;
    });
  }
  return table.select(rows);
}

Table ranked(const Table& table, const MetricGoal& goal) {
  std::vector<size_t> rows = ranked_rows(table, goal);
  std::vector<bool> is_ranked(table.rows());
  for (const size_t row : rows) {
    is_ranked[row] = true;
  }
  std::ranges::copy_if(table.row_indices(), std::back_inserter(rows),
                       [&](size_t row) { return !is_ranked[row]; });
  return table.select(rows);
}

}  // namespace packrun::results
