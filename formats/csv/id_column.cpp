#include "formats/csv/id_column.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/csv/rows.h"

namespace packrun::formats::csv {
namespace {

// Fewer rows could count up by chance.
constexpr size_t kLeastRowsForId = 10;

/// In lower case: "id" of "PassengerId", "row_ID" and "ID #".
std::string last_word(std::string_view name) {
  const auto is_capital = [](char c) { return c >= 'A' && c <= 'Z'; };
  const auto is_small = [](char c) { return (c >= 'a' && c <= 'z') || (c & 0x80) != 0; };
  name = name.substr(0, name.find_last_not_of(" ._#:") + 1);
  size_t start = name.size();
  while (start > 0 && is_small(name[start - 1])) {
    --start;
  }
  const bool has_small = start < name.size();
  if (has_small && start > 0 && is_capital(name[start - 1])) {
    --start;
  }
  while (!has_small && start > 0 && is_capital(name[start - 1])) {
    --start;
  }
  return folded(name.substr(start));
}

bool is_named_as_id(const std::string& name) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {"id", "uid", "rowid", "userid", "idx", "no", "nr", "number", "key", "identifier"});
  constexpr auto kNames = std::to_array<std::string_view>(
      {"#", "index", "row", "rownames", "row_index", "sample", "record", "serial"});
  const std::string whole = folded(name);
  return std::ranges::count(kEndings, last_word(name)) > 0 ||
         std::ranges::count(kNames, whole) > 0 || whole.starts_with("id_") ||
         whole.starts_with("id ");
}

/// Empty unless all are whole and none is negative.
std::vector<double> whole_numbers(const Table& table, size_t column) {
  std::vector<double> numbers;
  for (size_t index = column; index < table.inputs.size(); index += table.input_names.size()) {
    const double cell =
        table.exact_inputs.empty() ? table.inputs[index] : table.exact_inputs[index];
    if (cell < 0 || cell != std::floor(cell)) {
      return {};
    }
    numbers.push_back(cell);
  }
  return numbers;
}

bool is_id(const Table& table, size_t column) {
  std::vector<double> numbers = whole_numbers(table, column);
  const size_t rows = numbers.size();
  if (rows < kLeastRowsForId) {
    return false;
  }
  const bool is_in_order = std::ranges::is_sorted(numbers);
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  const std::string& name = table.input_names[column];
  if (is_named_as_id(name)) {
    return 2 * numbers.size() > rows && (last_word(name) == "id" || numbers.size() == rows);
  }
  const auto rows_in_file = static_cast<double>(rows + table.dropped_rows.size());
  const bool has_no_gap = numbers.size() == rows && numbers.back() - numbers.front() < rows_in_file;
  // Years and timestamps are quantities, however regular they are.
  constexpr double kLeastTimestamp = 1e9;
  const bool may_be_time =
      numbers.front() >= kLeastTimestamp || (numbers.front() >= 1500 && numbers.back() <= 2200);
  return has_no_gap &&
         (numbers.back() <= rows_in_file || (column == 0 && is_in_order && !may_be_time));
}

}  // namespace

const std::string* find_id_column(const Table& table) {
  const size_t width = table.input_names.size();
  for (size_t column = 0; column < width; ++column) {
    const std::string& name = table.input_names[column];
    // A lone input is what the target is a function of.
    if (!table.categories[column] && (width > 1 || is_named_as_id(name)) && is_id(table, column)) {
      return &name;
    }
  }
  return nullptr;
}

}  // namespace packrun::formats::csv
