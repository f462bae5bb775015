#include "runner/support/text/table.h"

#include <algorithm>

#include "runner/support/text/printable.h"

namespace packrun {

std::string table_text(std::string_view alignment, std::vector<Row> rows, const TableLook& look) {
  std::vector<size_t> widths = look.least_widths;
  widths.resize(alignment.size());
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      widths.at(column) = std::max(widths.at(column), display_width(row[column]));
    }
  }
  std::string text;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t column = 0; column < rows[row].size(); ++column) {
      std::string& cell = rows[row][column];
      const size_t padding = widths[column] - display_width(cell);
      if (look.paint && !cell.empty()) {
        cell = look.paint(row, column, cell);
      }
      text += column == 0 ? look.start : look.gap;
      text += cell.insert(alignment[column] == '>' ? 0 : cell.size(), padding, ' ');
    }
    text += look.end;
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace packrun
