#include "formats/csv/inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "formats/csv/number.h"
#include "formats/csv/rows.h"
#include "formats/text/spelling.h"

namespace packrun::formats::csv {
namespace {

bool is_fraction(const std::string& cell) {
  const auto [with_point, with_comma] = read_number(cell);
  const double value = with_point.value_or(with_comma.value_or(0));
  return value != std::floor(value);
}

/// A program writes a number one way, so a file with 250.0 and 250.00 means two things by them.
/// But 3 and 3.0 meet among whole codes, where files that pandas wrote were joined.
bool tells_codes_apart(const std::vector<std::string>& cells) {
  const bool has_fractions = std::ranges::any_of(cells, is_fraction);
  std::unordered_map<std::string, std::string> spellings;
  return std::ranges::any_of(cells, [&](const std::string& cell) {
    const std::string code = category_of(cell);
    const bool is_plain = !has_fractions && (cell == code + ".0" || cell == code + ",0");
    const std::string& spelling = is_plain ? code : cell;
    return spellings.emplace(code, spelling).first->second != spelling;
  });
}

template <typename Number>
void renumber_cells(std::vector<Number>& cells, size_t column, size_t width,
                    const std::vector<size_t>& positions) {
  for (size_t index = column; index < cells.size(); index += width) {
    if (!std::isnan(cells[index])) {
      cells[index] = static_cast<Number>(positions[static_cast<size_t>(cells[index])]);
    }
  }
}

/// `names` has the new name of each category of each table in turn.
void rename_categories(std::span<Table> tables, size_t column, std::span<const std::string> names) {
  std::vector<std::string> shared;
  std::unordered_map<std::string_view, size_t> known;
  for (Table& table : tables) {
    std::vector<size_t> positions;
    for (const std::string& name : names.first(table.categories[column].value().size())) {
      const auto [entry, is_new] = known.emplace(name, shared.size());
      if (is_new) {
        shared.push_back(name);
      }
      positions.push_back(entry->second);
    }
    names = names.subspan(positions.size());
    renumber_cells(table.inputs, column, table.input_names.size(), positions);
    renumber_cells(table.exact_inputs, column, table.input_names.size(), positions);
  }
  for (Table& table : tables) {
    table.categories[column] = shared;
  }
}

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

/// Empty unless all are whole, none is negative, and their range has room for an id in most rows,
/// or if `is_dense`, in each row and no more.
std::vector<double> whole_numbers(const Table& table, size_t column, bool is_dense) {
  const auto cell_in = [&](size_t row) {
    const size_t index = row * table.input_names.size() + column;
    return table.exact_inputs.empty() ? table.inputs[index] : table.exact_inputs[index];
  };
  double smallest = cell_in(0);
  double largest = smallest;
  for (size_t row = 0; row < table.rows; ++row) {
    const double cell = cell_in(row);
    if (cell < 0 || cell != std::floor(cell)) {
      return {};
    }
    smallest = std::min(smallest, cell);
    largest = std::max(largest, cell);
  }
  const double range = largest - smallest + 1;
  const auto rows = static_cast<double>(table.rows);
  if (is_dense ? range < rows || range > rows + static_cast<double>(table.dropped_rows.size())
               : 2 * range <= rows) {
    return {};
  }
  std::vector<double> numbers(table.rows);
  for (size_t row = 0; row < table.rows; ++row) {
    numbers[row] = cell_in(row);
  }
  return numbers;
}

bool is_id(const Table& table, size_t column) {
  const std::string& name = table.input_names[column];
  std::vector<double> numbers = whole_numbers(table, column, !is_named_as_id(name));
  const size_t rows = numbers.size();
  if (rows < kLeastRowsForId) {
    return false;
  }
  const bool is_in_order = std::ranges::is_sorted(numbers);
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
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

SharedCategories share_categories(std::span<Table> tables, std::optional<bool> ignore_case) {
  SharedCategories result;
  for (size_t column = 0; column < tables.front().categories.size(); ++column) {
    if (!tables.front().categories[column]) {
      continue;
    }
    const bool keeps_codes = std::ranges::any_of(tables, [&](const Table& table) {
      return tells_codes_apart(table.categories[column].value());
    });
    std::vector<std::string> names;
    for (const Table& table : tables) {
      for (const std::string& cell : table.categories[column].value()) {
        names.push_back(keeps_codes ? cell : category_of(cell));
      }
    }
    const JoinedNames joined = at_place("column " + quoted_text(tables.front().input_names[column]),
                                        [&] { return join_spellings(names, ignore_case); });
    rename_categories(tables, column, joined.names);
    result.has_joined_spellings = result.has_joined_spellings || joined.has_joined;
    result.has_split_codes = result.has_split_codes || keeps_codes;
  }
  return result;
}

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
