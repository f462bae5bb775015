#include "runner/results/print/column_fitting.h"

#include <algorithm>

#include "formats/utf8.h"
#include "runner/results/print/output.h"
#include "runner/support/text/printable.h"

namespace packrun::results {
namespace {

constexpr size_t kColumnGap = 2;
// Text is shortened to the first of these before a column goes, and to the second after all have.
constexpr size_t kComfortableWidth = 20;
constexpr size_t kLeastWidth = 8;

size_t widest_cell(const TextColumn& column) {
  size_t width = 0;
  for (const std::string& cell : column.cells) {
    width = std::max(width, display_width(cell));
  }
  return width;
}

size_t heading_width(const TextColumn& column) {
  return std::max(display_width(column.overline), display_width(column.heading));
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

}  // namespace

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
    column.width = std::max(heading_width(column), widest_cell(column));
    columns.push_back(std::move(column));
  }
  return columns;
}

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

}  // namespace packrun::results
