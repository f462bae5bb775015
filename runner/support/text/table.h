#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace packrun {

using Row = std::vector<std::string>;

struct TableLook {
  std::string_view start = "  ";  ///< of each line
  std::string_view gap = "  ";
  std::string_view end;
  std::vector<size_t> least_widths;  ///< by column, for as many as it has
  /// Adds escape sequences, which take no room, to a cell that is not empty.
  std::function<std::string(size_t row, size_t column, const std::string& cell)> paint;
};

/// Lines of printable text. `alignment` has '<' or '>' for each column.
std::string table_text(std::string_view alignment, std::vector<Row> rows,
                       const TableLook& look = {});

}  // namespace packrun
