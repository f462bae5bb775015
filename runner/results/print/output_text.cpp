// The formats that people read.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <sstream>

#include "runner/results/print/column_fitting.h"
#include "runner/results/print/output.h"
#include "runner/support/text/printable.h"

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

}  // namespace

std::string rounded_text(double value) {
  const double size = std::abs(value);
  return size == 0 || (size >= 1e-3 && size < 1e6) ? fmt::format("{:.4f}", value)
                                                   : fmt::format("{:.2e}", value);
}

void print_aligned(std::ostream& out, const DisplayTable& report, const Screen& screen) {
  std::vector<Strip> strips = strips_of(report, printable);
  std::vector<Note> notes = report.notes;
  if (screen.width) {
    if (const std::vector<std::string> hidden = fit(strips, *screen.width, report.expendable);
        !hidden.empty()) {
      notes.push_back({fmt::format("No room for {}; --columns chooses.", fmt::join(hidden, ", "))});
    }
  }
  const auto print_line = [&](const auto& text_of, const auto& style) {
    std::string line;
    for (const Strip& strip : strips) {
      const std::string& text = text_of(strip);
      const std::string painted = text.empty() ? "" : screen.paint(style(strip, text), text);
      line += strip.padded(painted, display_width(text)) + std::string(kColumnGap, ' ');
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  };
  const auto bold = [](const Strip& /*strip*/, const std::string& /*text*/) { return Style::bold; };
  if (std::ranges::any_of(strips, [](const Strip& strip) { return !strip.overline.empty(); })) {
    print_line([](const Strip& strip) { return strip.overline; }, bold);
  }
  print_line([](const Strip& strip) { return strip.heading; }, bold);
  for (size_t row = 0; row < report.table.rows(); ++row) {
    print_line([&](const Strip& strip) { return strip.cells[row]; },
               [](const Strip& strip, const std::string& text) {
                 return strip.name == "state" ? style_of(text) : Style::plain;
               });
  }
  out << (notes.empty() ? "" : "\n");
  print_notes(out, notes, screen.width);
}

void print_notes(std::ostream& out, const std::vector<Note>& notes, std::optional<size_t> width) {
  for (const Note& note : notes) {
    out << wrapped(printable(note.heading), 0, width.value_or(SIZE_MAX));
    std::istringstream detail(note.detail);
    for (std::string line; std::getline(detail, line);) {
      out << "  " << wrapped(printable(line), 2, width.value_or(SIZE_MAX));
    }
  }
}

void print_markdown(std::ostream& out, const DisplayTable& report) {
  constexpr size_t kShortestRule = 3;
  std::vector<Strip> strips = strips_of(report, markdown_text);
  for (Strip& strip : strips) {
    strip.width = std::max(strip.width, kShortestRule);
    const std::string rule = std::string(strip.width - 1, '-') + (strip.is_numeric ? ':' : '-');
    strip.cells.insert(strip.cells.begin(), {strip.heading, rule});
  }
  for (size_t line = 0; line <= report.table.rows() + 1; ++line) {
    for (const Strip& strip : strips) {
      out << "| " << strip.padded(strip.cells[line], display_width(strip.cells[line])) << ' ';
    }
    out << "|\n";
  }
  for (const Note& note : report.notes) {
    out << '\n' << markdown_text(note.heading + (note.detail.empty() ? "" : " ") + note.detail);
    out << '\n';
  }
}

}  // namespace packrun::results
