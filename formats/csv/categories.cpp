#include "formats/csv/categories.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "formats/csv/number.h"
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

}  // namespace packrun::formats::csv
