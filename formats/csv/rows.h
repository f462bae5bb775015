// From a file's bytes to its rows and cells.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats::csv {

struct Cell {
  std::string_view text;    ///< without its quotes, or the spaces around it
  bool open_quote = false;  ///< it starts with a quote that does not close where a cell ends
};

/// Whether `c` can separate cells: a tab, or printable ASCII other than a quote.
inline bool is_delimiter(char c) {
  return c == '\t' || (c >= ' ' && c <= '~' && c != '"');
}

/// Reads the rows that are not blank. Any text is accepted, so that a title cannot be an error.
class RowReader {
 public:
  /// A space as `delimiter` stands for any run of spaces. `text` must outlive the reader.
  RowReader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// Moves to the next row. False at the end of the text.
  bool next();

  /// Up to the row's last cell that is not empty. Valid until next().
  const std::vector<Cell>& cells() const { return cells_; }

  /// From 1 and counting blank rows, as a spreadsheet does.
  size_t number() const { return number_; }

 private:
  void read_row();
  Cell read_cell();
  std::string_view unescape(std::string_view quoted);
  std::string_view skip_spaces(std::string_view text) const;
  bool ends_cell(char c) const { return c == delimiter_ || c == '\n' || c == '\r'; }

  std::string_view rest_;
  char delimiter_;
  size_t number_ = 0;
  std::vector<Cell> cells_;
  std::deque<std::string> unescaped_;
};

/// Without white space, no-break spaces, zero-width spaces or byte-order marks at either end.
std::string_view trim(std::string_view text);

/// In ASCII lower case, with one space for each run of white space.
std::string folded(std::string_view text);

/// The text of a file, as to_utf8() gives it. It may be a view of `bytes`. Throws FormatError.
Bytes decode(std::string_view bytes, const std::string& encoding);

}  // namespace packrun::formats::csv
