// From a file's bytes to its rows and cells.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.h"

namespace packrun::formats::csv {

struct Cell {
  std::string_view text;    ///< without its quotes, or the spaces around it
  bool open_quote = false;  ///< it starts with a quote that does not close where a cell ends
  bool is_quoted = false;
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

  /// Goes on with more rows, once next() has returned false.
  void continue_with(std::string_view text) { rest_ = text; }

  /// Up to the row's last cell that is not empty. Valid until next().
  const std::vector<Cell>& cells() const { return cells_; }

  /// From 1 and counting blank rows, as a spreadsheet does.
  size_t number() const { return number_; }
  /// From 1 and counting rows of empty cells but no blank lines, as pandas does.
  int64_t record() const { return record_; }
  size_t bytes_left() const { return rest_.size(); }

 private:
  void read_row();
  Cell read_cell();
  std::string_view unescape(std::string_view quoted);
  std::string_view skip_spaces(std::string_view text) const;
  bool ends_cell(char c) const { return c == delimiter_ || c == '\n' || c == '\r'; }

  std::string_view rest_;
  char delimiter_;
  size_t number_ = 0;
  int64_t record_ = 0;
  std::vector<Cell> cells_;
  std::deque<std::string> unescaped_;
};

/// Without white space, no-break spaces, zero-width spaces or byte-order marks at either end.
std::string_view trim(std::string_view text);

/// In ASCII lower case, with one space for each run of white space.
std::string folded(std::string_view text);

/// A pass over a mapped file lets go of its pages after so many bytes.
inline constexpr size_t kPieceBytes = size_t{8} << 20U;

struct Text {
  Bytes utf8;  ///< as to_utf8() gives it
  size_t most_rows = 0;
};

/// Throws FormatError.
Text decode(const Bytes& file, const std::string& encoding);

}  // namespace packrun::formats::csv
