#pragma once

#include <cmath>
#include <string>
#include <unordered_map>
#include <utility>

#include "formats/csv/table.h"

namespace packrun::formats::csv {

/// Fills a table's `targets`, and keeps each text once.
class TargetCollector {
 public:
  TargetCollector(size_t most_rows, bool keeps_texts)
      : most_rows_(most_rows), keeps_texts_(keeps_texts) {}

  /// `number_of()` reads the cell.
  template <typename Read>
  void add(std::string_view text, size_t row, const Read& number_of, Targets& targets) {
    if (!targets.numbers.empty()) {
      const std::optional<double> number = number_of();
      targets.numbers.push_back(number.value_or(NAN));
      if (!number && targets.distinct.size() < 2 * distinct_numbers_) {
        targets.distinct.push_back({std::string(text), number, row, 1});
      }
      return;
    }
    const auto [entry, is_new] =
        positions_.try_emplace(std::string(text), static_cast<uint32_t>(positions_.size()));
    if (is_new) {
      targets.distinct.push_back({entry->first, number_of(), row});
      distinct_numbers_ += targets.distinct.back().number ? 1 : 0;
    }
    ++targets.distinct[entry->second].count;
    targets.positions.reserve(most_rows_);
    targets.positions.push_back(entry->second);
    if (distinct_numbers_ == kMostNumbersKept && !keeps_texts_) {
      targets.numbers.reserve(most_rows_);
      for (const uint32_t position : std::exchange(targets.positions, {})) {
        targets.numbers.push_back(targets.distinct[position].number.value_or(NAN));
      }
    }
  }

 private:
  size_t most_rows_;
  bool keeps_texts_;
  size_t distinct_numbers_ = 0;
  std::unordered_map<std::string, uint32_t> positions_;
};

}  // namespace packrun::formats::csv
