// The formats that people read.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "formats/utf8.h"
#include "runner/results/print/output.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/table.h"

namespace packrun::results {
namespace {

constexpr size_t kColumnGap = 2;
// Text is shortened to the first of these before a column goes, and to the second after all have.
constexpr size_t kComfortableWidth = 20;
constexpr size_t kLeastWidth = 8;

struct TextColumn {
  std::string name;      ///< the column's
  std::string overline;  ///< the first part of a heading that was broken in two
  std::string heading;
  std::vector<std::string> cells;
  bool is_numeric = false;
  size_t width = 0;
};

size_t widest_cell(const TextColumn& column) {
  size_t width = 0;
  for (const std::string& cell : column.cells) {
    width = std::max(width, display_width(cell));
  }
  return width;
}

/// Breaks "optimizer.lr" or "val_accuracy" where the longer part is shortest.
void break_heading(TextColumn& column) {
  const std::string whole = column.heading;
  const size_t cells = widest_cell(column);
  for (size_t at = 1; at < whole.size() && column.width > cells; ++at) {
    const std::string before = whole.substr(0, at);
    const size_t width = std::max({display_width(before), display_width(whole.substr(at)), cells});
    if (std::string_view("._/").find(before.back()) != std::string::npos && width < column.width) {
      column.overline = before;
      column.heading = whole.substr(at);
      column.width = width;
    }
  }
}

/// Leaves out the middle, since paths and names mostly differ near their ends.
void shorten(std::string& text, size_t width) {
  if (display_width(text) <= width) {
    return;
  }
  std::string_view rest = text;
  const auto take = [&] {
    const std::string_view character = rest.substr(0, formats::first_character(rest).bytes);
    rest.remove_prefix(character.size());
    return character;
  };
  std::string start;
  while (display_width(start) < (width - 1) / 3) {
    start += take();
  }
  start += "…";
  for (size_t total = display_width(start) + display_width(rest); total > width;) {
    total -= display_width(take());
  }
  text = start + std::string(rest);
}

size_t total_width(const std::vector<TextColumn>& columns, size_t text_limit) {
  size_t total = 0;
  for (const TextColumn& column : columns) {
    total += total > 0 ? kColumnGap : 0;
    total += column.is_numeric ? column.width : std::min(column.width, text_limit);
  }
  return total;
}

std::vector<TextColumn> text_columns(const DisplayTable& shown,
                                     std::string (*escape)(std::string_view)) {
  std::vector<TextColumn> columns;
  for (const Column& source : shown.table.columns()) {
    const bool is_rounded = shown.rounded.contains(source.name());
    TextColumn column{
        .name = source.name(),
        .heading = escape(source.name()),
        .is_numeric = is_rounded || source.kind() == Kind::integer || source.kind() == Kind::real};
    for (size_t row = 0; row < shown.table.rows(); ++row) {
      const auto* real = is_rounded ? std::get_if<double>(&source[row]) : nullptr;
      if (is_missing(source[row])) {
        column.cells.emplace_back("-");
      } else {
        column.cells.push_back(real != nullptr ? rounded_text(*real)
                                               : escape(cell_text(source[row])));
      }
    }
    column.width = std::max(display_width(column.heading), widest_cell(column));
    columns.push_back(std::move(column));
  }
  return columns;
}

/// Makes the columns fit `width` side by side, as far as that is possible without cutting numbers.
/// Returns the names of those that it removed.
std::vector<std::string> fit(std::vector<TextColumn>& columns, size_t width,
                             const std::vector<std::string>& expendable) {
  if (total_width(columns, SIZE_MAX) <= width) {
    return {};
  }
  std::ranges::for_each(columns, break_heading);
  std::vector<std::string> removed;
  for (const std::string& name : expendable) {
    if (total_width(columns, kComfortableWidth) > width &&
        std::erase_if(columns, [&](const TextColumn& column) { return column.name == name; }) > 0) {
      removed.push_back(name);
    }
  }
  size_t limit = width;
  while (limit > kLeastWidth && total_width(columns, limit) > width) {
    --limit;
  }
  limit = std::max(limit, kLeastWidth);
  for (TextColumn& column : columns) {
    if (!column.is_numeric && column.width > limit) {
      column.width = limit;
      shorten(column.overline, limit);
      shorten(column.heading, limit);
      std::ranges::for_each(column.cells, [&](std::string& cell) { shorten(cell, limit); });
    }
  }
  return removed;
}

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
