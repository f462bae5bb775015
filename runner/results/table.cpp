#include "runner/results/table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "runner/support/errors.h"
#include "runner/support/text/spelling.h"

namespace packrun::results {
namespace {

Kind kind_of(const Cell& cell) {
  constexpr std::array<Kind, std::variant_size_v<Cell>> kByAlternative{
      Kind::unknown, Kind::boolean, Kind::integer, Kind::real, Kind::text, Kind::mixed};
  return kByAlternative.at(cell.index());
}

bool is_blank(const Cell& cell) {
  const auto* real = std::get_if<double>(&cell);
  const auto* text = std::get_if<std::string>(&cell);
  return is_missing(cell) || (real != nullptr && std::isnan(*real)) ||
         (text != nullptr && text->empty());
}

/// Hashes and compares pointers to cells by what they point to.
struct ByValue {
  size_t operator()(const Cell* cell) const {
    if (const auto* integer = std::get_if<int64_t>(cell)) {
      return static_cast<size_t>(*integer);
    }
    const std::optional<double> number = number_in(*cell);
    return number ? std::hash<double>{}(*number) : std::hash<std::string_view>{}(text_in(*cell));
  }
  bool operator()(const Cell* left, const Cell* right) const { return *left == *right; }
};

/// Names that hold `word` ("lr" for optimizer.lr), or else one that it could be a misspelling of.
std::vector<std::string> likely_names(std::string_view word, std::vector<std::string> names) {
  const auto nearest = nearest_word(word, names);
  std::erase_if(names, [&](const std::string& name) {
    return word.empty() || name.find(word) == std::string::npos;
  });
  return names.empty() && nearest ? std::vector{*nearest} : names;
}

}  // namespace

void Column::set(size_t row, const Cell& cell) {
  widen(kind_of(cell));
  while (row >= rows_.size()) {
    rows_.push_back(0);
  }
  if (is_blank(cell)) {
    rows_[row] = 0;
    return;
  }
  if (cells_.back() != cell) {
    cells_.push_back(cell);
  }
  rows_[row] = static_cast<uint32_t>(cells_.size() - 1);
}

void Column::widen(Kind kind) {
  if (kind == kind_ || kind == Kind::unknown) {
    return;
  }
  const auto is_numeric = [](Kind each) { return each == Kind::integer || each == Kind::real; };
  if (kind_ == Kind::unknown) {
    kind_ = kind;
  } else {
    kind_ = is_numeric(kind_) && is_numeric(kind) ? Kind::real : Kind::mixed;
  }
}

bool Column::has_values() const {
  return std::ranges::any_of(rows_, [](uint32_t index) { return index != 0; });
}

std::vector<uint32_t> Column::ranks(size_t rows) const {
  // A sweep repeats a few values many times, so only the distinct ones are sorted.
  std::unordered_map<const Cell*, uint32_t, ByValue, ByValue> places;
  std::vector<const uint32_t*> place_of_cell;
  place_of_cell.reserve(cells_.size());
  for (const Cell& cell : cells_) {
    place_of_cell.push_back(&places[&cell]);
  }
  std::vector<std::pair<const Cell*, uint32_t*>> distinct;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): they are sorted next
  for (auto& [cell, place] : places) {
    distinct.emplace_back(cell, &place);
  }
  std::ranges::sort(distinct, cell_less,
                    [](const auto& each) -> const Cell& { return *each.first; });
  for (size_t index = 1; index < distinct.size(); ++index) {
    const auto& [before, place] = distinct[index - 1];
    *distinct[index].second = *place + (cell_less(*before, *distinct[index].first) ? 1 : 0);
  }
  std::vector<uint32_t> ranks(rows);
  for (size_t row = 0; row < rows; ++row) {
    ranks[row] = *place_of_cell[row < rows_.size() ? rows_[row] : 0];
  }
  return ranks;
}

void Column::copy_rows(size_t first, const Column& from, const std::vector<size_t>& rows) {
  widen(from.kind_);
  rows_.resize(std::max(rows_.size(), first + rows.size()));
  std::vector<uint32_t> copies(from.cells_.size());
  for (const size_t row : rows) {
    const uint32_t index = row < from.rows_.size() ? from.rows_[row] : 0;
    if (index != 0 && copies[index] == 0) {
      copies[index] = static_cast<uint32_t>(cells_.size());
      cells_.push_back(from.cells_[index]);
    }
    rows_[first++] = copies[index];
  }
}

size_t Table::add_rows(size_t count) {
  return std::exchange(rows_, rows_ + count);
}

Column& Table::column(std::string_view name, Kind kind) {
  auto found = index_.find(name);
  if (found == index_.end()) {
    found = index_.emplace(name, columns_.size()).first;
    columns_.emplace_back(found->first);
  }
  Column& named = columns_[found->second];
  named.widen(kind);
  return named;
}

const Column* Table::find(std::string_view name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &columns_[found->second];
}

const Column& Table::at(std::string_view name) const {
  if (const Column* found = find(name)) {
    return *found;
  }
  const std::vector<std::string> names = column_names();
  const std::vector<std::string> likely = likely_names(name, names);
  if (likely.empty()) {
    throw SetupError(
        fmt::format("there is no column '{}'; the columns are {}", name, fmt::join(names, ", ")));
  }
  throw SetupError(fmt::format("there is no column '{}'; did you mean '{}'?", name,
                               fmt::join(likely, "' or '")));
}

std::vector<std::string> Table::column_names() const {
  std::vector<std::string> names;
  names.reserve(columns_.size());
  for (const Column& each : columns_) {
    names.push_back(each.name());
  }
  return names;
}

std::vector<size_t> Table::row_indices() const {
  std::vector<size_t> indices(rows_);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void Table::append(const Table& from, const std::vector<size_t>& rows) {
  const size_t first = add_rows(rows.size());
  for (const Column& each : from.columns()) {
    column(each.name()).copy_rows(first, each, rows);
  }
}

Table Table::select(const std::vector<size_t>& rows, const std::vector<std::string>& names) const {
  Table selected;
  selected.add_rows(rows.size());
  for (const std::string& name : names) {
    selected.column(name).copy_rows(0, at(name), rows);
  }
  return selected;
}

}  // namespace packrun::results
