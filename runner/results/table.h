#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runner/results/cell.h"

namespace packrun::results {

/// What a column holds. Lists count as `mixed`.
enum class Kind { unknown, boolean, integer, real, text, mixed };

class Column {
 public:
  explicit Column(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  Kind kind() const { return kind_; }

  /// Missing for a row that was never set.
  const Cell& operator[](size_t row) const { return cells_[row < rows_.size() ? rows_[row] : 0]; }

  /// NaN and empty text are stored as missing, since results.h5 cannot tell them from that.
  void set(size_t row, const Cell& cell);

  /// Makes the column's kind one that covers `kind` too.
  void widen(Kind kind);

  bool has_values() const;
  /// Whether it can be averaged.
  bool is_numeric() const { return kind_ != Kind::text && kind_ != Kind::mixed; }

  /// For each row, the place of its value in the order of cell_less. Equal values share a place.
  std::vector<uint32_t> ranks(size_t rows) const;

  /// Sets the rows from `first` on to those rows of another column.
  void copy_rows(size_t first, const Column& from, const std::vector<size_t>& rows);

 private:
  std::string name_;
  Kind kind_ = Kind::unknown;
  // Most settings are the same for a whole sweep, so neighbouring rows share an equal cell.
  std::vector<Cell> cells_{Cell{}};
  std::vector<uint32_t> rows_;
};

class Table {
 public:
  size_t rows() const { return rows_; }
  /// Returns the index of the first new row.
  size_t add_rows(size_t count = 1);

  const std::deque<Column>& columns() const { return columns_; }

  /// Adds the column at the end if it is new. The reference stays valid as others are added.
  Column& column(std::string_view name, Kind kind = Kind::unknown);

  /// Null if there is no such column.
  const Column* find(std::string_view name) const;

  /// Throws SetupError, with a suggestion, if there is no such column.
  const Column& at(std::string_view name) const;

  std::vector<std::string> column_names() const;
  std::vector<size_t> row_indices() const;

  /// Adds those rows of another table, and the columns that this one lacks.
  void append(const Table& from, const std::vector<size_t>& rows);

  /// A table of those rows and columns, in that order.
  Table select(const std::vector<size_t>& rows, const std::vector<std::string>& names) const;
  Table select(const std::vector<size_t>& rows) const { return select(rows, column_names()); }

 private:
  size_t rows_ = 0;
  std::deque<Column> columns_;
  std::map<std::string, size_t, std::less<>> index_;
};

}  // namespace packrun::results
