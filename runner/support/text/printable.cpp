#include "runner/support/text/printable.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <iterator>
#include <sstream>
#include <vector>

#include "formats/utf8.h"
#include "runner/support/text/spelling.h"

namespace packrun {
namespace {

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0);
}

/// Line separators, and the overrides of writing direction.
bool is_layout_mark(char32_t code) {
  return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

size_t character_width(char32_t code) {
  if (code < 0x80) {
    return 1;
  }
  // Batch jobs often run in the C locale, where wcwidth knows only ASCII.
  static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = ::uselocale(utf8);
  const int width = ::wcwidth(static_cast<wchar_t>(code));
  ::uselocale(previous);
  return width < 0 ? 1 : static_cast<size_t>(width);
}

}  // namespace

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~'; })) {
    return std::string(text);
  }
  const std::string repaired = repaired_text(text);
  std::string shown;
  for (std::string_view rest = repaired; !rest.empty();) {
    const auto [code, bytes] = formats::first_character(rest);
    if (code == '\n' || code == '\t') {
      shown += code == '\n' ? "\\n" : "\\t";
    } else if (is_control(code)) {
      shown += fmt::format("\\x{:02x}", uint32_t{code});
    } else if (is_layout_mark(code)) {
      shown += fmt::format("\\u{:04x}", uint32_t{code});
    } else {
      shown += rest.substr(0, bytes);
    }
    rest.remove_prefix(bytes);
  }
  return shown;
}

std::string printable_lines(std::string_view text) {
  std::string shown;
  for (const std::string_view line : lines_of(text)) {
    shown += printable(line) + '\n';
  }
  return shown;
}

size_t display_width(std::string_view text) {
  size_t width = 0;
  while (!text.empty()) {
    const formats::Utf8Character character = formats::first_character(text);
    width += character_width(character.code);
    text.remove_prefix(std::max<size_t>(character.bytes, 1));
  }
  return width;
}

std::string wrapped(std::string_view text, size_t indent, size_t width) {
  std::string lines;
  for (size_t column = indent; !text.empty();) {
    // A word, with the spaces before it.
    std::string_view word = text.substr(0, text.find(' ', text.find_first_not_of(' ')));
    text.remove_prefix(word.size());
    if (column > indent && column + display_width(word) > width) {
      word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
      lines += '\n' + std::string(indent, ' ');
      column = indent;
    }
    lines += word;
    column += display_width(word);
  }
  return lines + '\n';
}

std::string paragraph(std::string_view lead, std::string_view text) {
  constexpr size_t kWidth = 100;
  std::istringstream stream(printable(text));
  const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
  return std::string(lead) + wrapped(fmt::format("{}", fmt::join(words, " ")), lead.size(), kWidth);
}

}  // namespace packrun
