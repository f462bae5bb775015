#include "runner/results/print/column_fitting.h"

#include <algorithm>

#include "formats/utf8.h"
#include "runner/results/print/output.h"
#include "runner/support/text/printable.h"

namespace packrun::results {
namespace {

// Text is shortened to the first of these before a column goes, and to the second after all have.
constexpr size_t kComfortableWidth = 20;
constexpr size_t kLeastWidth = 8;

size_t widest_cell(const Strip& strip) {
  size_t width = 0;
  for (const std::string& cell : strip.cells) {
    width = std::max(width, display_width(cell));
  }
  return width;
}

size_t heading_width(const Strip& strip) {
  return std::max(display_width(strip.overline), display_width(strip.heading));
}

/// Breaks "optimizer.lr" or "val_accuracy" where the longer part is shortest.
void break_heading(Strip& strip) {
  const std::string whole = strip.heading;
  const size_t cells = widest_cell(strip);
  for (size_t at = 1; at < whole.size() && strip.width > cells; ++at) {
    const std::string before = whole.substr(0, at);
    const size_t width = std::max({display_width(before), display_width(whole.substr(at)), cells});
    if (std::string_view("._/").find(before.back()) != std::string::npos && width < strip.width) {
      strip.overline = before;
      strip.heading = whole.substr(at);
      strip.width = width;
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

size_t total_width(const std::vector<Strip>& strips, size_t text_limit) {
  size_t total = 0;
  for (const Strip& strip : strips) {
    total += total > 0 ? kColumnGap : 0;
    total += strip.is_numeric ? strip.width : std::min(strip.width, text_limit);
  }
  return total;
}

}  // namespace

std::string Strip::padded(const std::string& text, size_t text_width) const {
  const std::string padding(width - text_width, ' ');
  return is_numeric ? padding + text : text + padding;
}

std::vector<Strip> strips_of(const DisplayTable& report, std::string (*escape)(std::string_view)) {
  std::vector<Strip> strips;
  for (const Column& column : report.table.columns()) {
    const bool is_rounded = report.rounded.contains(column.name());
    Strip strip{
        .name = column.name(),
        .heading = escape(column.name()),
        .is_numeric = is_rounded || column.kind() == Kind::integer || column.kind() == Kind::real};
    for (size_t row = 0; row < report.table.rows(); ++row) {
      const auto* real = is_rounded ? std::get_if<double>(&column[row]) : nullptr;
      if (is_missing(column[row])) {
        strip.cells.emplace_back("-");
      } else {
        strip.cells.push_back(real != nullptr ? rounded_text(*real)
                                              : escape(cell_text(column[row])));
      }
    }
    strip.width = std::max(heading_width(strip), widest_cell(strip));
    strips.push_back(std::move(strip));
  }
  return strips;
}

std::vector<std::string> fit(std::vector<Strip>& strips, size_t width,
                             const std::vector<std::string>& expendable) {
  if (total_width(strips, SIZE_MAX) <= width) {
    return {};
  }
  std::ranges::for_each(strips, break_heading);
  std::vector<std::string> removed;
  for (const std::string& name : expendable) {
    if (total_width(strips, kComfortableWidth) > width &&
        std::erase_if(strips, [&](const Strip& strip) { return strip.name == name; }) > 0) {
      removed.push_back(name);
    }
  }
  size_t limit = width;
  while (limit > kLeastWidth && total_width(strips, limit) > width) {
    --limit;
  }
  limit = std::max(limit, kLeastWidth);
  for (Strip& strip : strips) {
    if (!strip.is_numeric && strip.width > limit) {
      strip.width = limit;
      shorten(strip.overline, limit);
      shorten(strip.heading, limit);
      std::ranges::for_each(strip.cells, [&](std::string& cell) { shorten(cell, limit); });
    }
  }
  return removed;
}

}  // namespace packrun::results
