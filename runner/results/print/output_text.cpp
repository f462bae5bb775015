// The formats that people read.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "runner/results/print/column_fitting.h"
#include "runner/results/print/output.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/table.h"

namespace packrun::results {
namespace {

std::string markdown_text(std::string_view raw) {
  constexpr std::string_view kSpecial = "\\`*_[]|~$";
  const std::string text = printable(raw);
  const auto is_word_character = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string escaped;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '<' || character == '&') {
      escaped += character == '<' ? "&lt;" : "&amp;";
      continue;
    }
    const bool joins_words =
        character == '_' && at > 0 && is_word_character(at - 1) && is_word_character(at + 1);
    if (kSpecial.find(character) != std::string_view::npos && !joins_words) {
      escaped += '\\';
    }
    escaped += character;
  }
  return escaped;
}

Style style_of(std::string_view state) {
  if (state == "failed") {
    return Style::red;
  }
  if (state == "diverged" || state == "skipped") {
    return Style::yellow;
  }
  return state == "done" ? Style::green : Style::dim;
}

/// Takes the cells of the columns, which are equally long.
std::string side_by_side(std::vector<TextColumn>& columns, TableLook look) {
  std::string alignment;
  std::vector<Row> rows(columns.empty() ? 0 : columns.front().cells.size());
  for (TextColumn& column : columns) {
    alignment += column.is_numeric ? '>' : '<';
    look.least_widths.push_back(column.width);
    for (size_t row = 0; row < rows.size(); ++row) {
      rows[row].push_back(std::move(column.cells[row]));
    }
  }
  return table_text(alignment, std::move(rows), look);
}

}  // namespace

std::string rounded_text(double value) {
  const double size = std::abs(value);
  return size == 0 || (size >= 1e-3 && size < 1e6) ? fmt::format("{:.4f}", value)
                                                   : fmt::format("{:.2e}", value);
}

void print_aligned(std::ostream& out, const DisplayTable& shown, const Screen& screen) {
  std::vector<TextColumn> columns = text_columns(shown, printable);
  std::vector<Note> notes = shown.notes;
  if (screen.width) {
    if (const std::vector<std::string> hidden = fit(columns, *screen.width, shown.expendable);
        !hidden.empty()) {
      notes.push_back({fmt::format("No room for {}; --columns chooses.", fmt::join(hidden, ", "))});
    }
  }
  const bool has_overline = std::ranges::any_of(
      columns, [](const TextColumn& column) { return !column.overline.empty(); });
  for (TextColumn& column : columns) {
    column.cells.insert(column.cells.begin(), column.heading);
    column.cells.insert(column.cells.begin(), has_overline ? 1 : 0, column.overline);
  }
  const auto paint = [&](size_t row, size_t index, const std::string& cell) {
    const Style style = columns[index].name == "state" ? style_of(cell) : Style::plain;
    return screen.paint(row <= (has_overline ? 1U : 0U) ? Style::bold : style, cell);
  };
  out << side_by_side(columns, {.start = "", .paint = paint});
  out << (notes.empty() ? "" : "\n");
  print_notes(out, notes, screen.width);
}

void print_notes(std::ostream& out, const std::vector<Note>& notes, std::optional<size_t> width) {
  for (const Note& note : notes) {
    out << wrapped(printable(note.heading), 0, width.value_or(SIZE_MAX));
    for (const std::string_view line : lines_of(note.detail)) {
      out << "  " << wrapped(printable(line), 2, width.value_or(SIZE_MAX));
    }
  }
}

void print_markdown(std::ostream& out, const DisplayTable& shown) {
  constexpr size_t kShortestRule = 3;
  std::vector<TextColumn> columns = text_columns(shown, markdown_text);
  for (TextColumn& column : columns) {
    const std::string rule = std::string(std::max(column.width, kShortestRule) - 1, '-') +
                             (column.is_numeric ? ':' : '-');
    column.cells.insert(column.cells.begin(), {column.heading, rule});
  }
  out << side_by_side(columns, {"| ", " | ", " |"});
  for (const Note& note : shown.notes) {
    out << '\n' << markdown_text(note.heading + (note.detail.empty() ? "" : " ") + note.detail);
    out << '\n';
  }
}

}  // namespace packrun::results
