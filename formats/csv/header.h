// Finding a file's delimiter, its header row and the columns that are asked for.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/csv/rows.h"

namespace packrun::formats::csv {

class Header {
 public:
  /// The header is the row near the top of `text` that names the column `known`, or if that is
  /// empty, the first that is as wide as the table. Without a `delimiter` or a `sep=` line, each
  /// usual one is tried. Throws FormatError if there is no table, or if that row may be data and
  /// `has_header` is not set.
  Header(std::string_view text, std::string_view known, std::optional<char> delimiter,
         std::optional<bool> has_header);

  /// For rows of commas that come without it, and are numbered from 1.
  explicit Header(const RowReader& names);

  char delimiter() const { return delimiter_; }
  /// The data follows this row, which is 0 if nothing is above it.
  size_t row() const { return row_; }
  /// Empty for a column that has no name, which includes pandas' "Unnamed: 0".
  const std::vector<std::string>& names() const { return names_; }

  /// The position of the column of this name, or else of the one that differs only in case or
  /// spacing. Throws FormatError unless there is exactly one.
  size_t find(std::string_view name) const;

  bool has(std::string_view name) const { return by_folded_name_.contains(folded(trim(name))); }

  /// Whether a later row is the header again, as where files were joined.
  bool is_repeated_by(const std::vector<Cell>& cells) const;

 private:
  void index_names();

  char delimiter_ = ',';
  size_t row_ = 0;
  std::vector<std::string> names_;
  std::unordered_multimap<std::string, size_t> by_folded_name_;
};

}  // namespace packrun::formats::csv
