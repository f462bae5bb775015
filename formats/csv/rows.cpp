#include "formats/csv/rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "formats/content.h"
#include "formats/mapped_file.h"
#include "formats/text/unicode.h"

namespace packrun::formats::csv {
namespace {

constexpr std::array<std::string_view, 8> kSpaces{" ",      "\t",     "\r",     "\n",
                                                  "\u00A0", "\u202F", "\u200B", "\uFEFF"};

bool is_visible_ascii(char c) {
  return c > ' ' && c <= '~';
}

/// The bytes of the space that `text` starts with; 0 if it starts with none.
size_t leading_space(std::string_view text) {
  const auto found =
      std::ranges::find_if(kSpaces, [&](std::string_view each) { return text.starts_with(each); });
  return found == kSpaces.end() ? 0 : found->size();
}

constexpr std::array<Signature, 3> kOtherFormats{{
    {0, "PK\x03\x04", "an .xlsx workbook or a zip file", "save the table as CSV"},
    {0, "\xD0\xCF\x11\xE0", "an .xls workbook", "save the table as CSV"},
    {0, "PAR1\x15", "a Parquet file", "use 'plugin: parquet'"},
}};

}  // namespace

bool RowReader::next() {
  cells_.clear();
  while (cells_.empty() && !rest_.empty()) {
    read_row();
    while (!cells_.empty() && cells_.back().text.empty()) {
      cells_.pop_back();
    }
  }
  return !cells_.empty();
}

void RowReader::read_row() {
  ++number_;
  unescaped_.clear();
  cells_.push_back(read_cell());
  while (rest_.starts_with(delimiter_)) {
    rest_.remove_prefix(1);
    cells_.push_back(read_cell());
  }
  record_ += cells_.size() > 1 || !cells_.front().text.empty() || cells_.front().is_quoted ? 1 : 0;
  // Python's csv module on Windows writes \r\r\n unless the file was opened with newline="".
  for (const std::string_view line_end : {"\n", "\r\n", "\r\r\n", "\r"}) {
    if (rest_.starts_with(line_end)) {
      rest_.remove_prefix(line_end.size());
      return;
    }
  }
}

Cell RowReader::read_cell() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
  const bool quoted = rest_.starts_with('"');
  if (quoted) {
    size_t close = rest_.find('"', 1);
    while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\"")) {
      close = rest_.find('"', close + 2);
    }
    if (close != std::string_view::npos) {
      const std::string_view after = skip_spaces(rest_.substr(close + 1));
      if (after.empty() || ends_cell(after.front())) {
        const std::string_view text = unescape(rest_.substr(1, close - 1));
        rest_ = after;
        return {.text = trim(text), .is_quoted = true};
      }
    }
  }
  size_t length = 0;
  while (length < rest_.size() && !ends_cell(rest_[length])) {
    ++length;
  }
  const std::string_view text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return {trim(text), quoted};
}

std::string_view RowReader::unescape(std::string_view quoted) {
  if (quoted.find_first_of("\"\r") == std::string_view::npos) {
    return quoted;
  }
  std::string& text = unescaped_.emplace_back();
  for (size_t i = 0; i < quoted.size(); ++i) {
    if (quoted[i] == '"' || quoted.substr(i).starts_with("\r\n")) {
      ++i;
    }
    text += quoted[i] == '\r' ? '\n' : quoted[i];
  }
  return text;
}

std::string_view RowReader::skip_spaces(std::string_view text) const {
  while (delimiter_ != ' ' && text.starts_with(' ')) {
    text.remove_prefix(1);
  }
  return text;
}

std::string_view trim(std::string_view text) {
  if (text.empty() || (is_visible_ascii(text.front()) && is_visible_ascii(text.back()))) {
    return text;
  }
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    text.remove_prefix(leading_space(text));
    for (const std::string_view space : kSpaces) {
      text.remove_suffix(text.ends_with(space) ? space.size() : 0);
    }
  }
  return text;
}

std::string folded(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t space = leading_space(text);
    const char c = space > 0 ? ' ' : text.front();
    if (c != ' ' || !result.ends_with(' ')) {
      result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    text.remove_prefix(std::max<size_t>(space, 1));
  }
  return result;
}

Text decode(const Bytes& file, const std::string& encoding) {
  if (const Signature* other = find_signature(kOtherFormats, file.text())) {
    throw FormatError(fmt::format("this is {}: {}", other->what, other->remedy));
  }
  DecodedText decoded = to_utf8(file, encoding);
  size_t line_feeds = 0;
  size_t returns = 0;
  for (size_t start = 0; start < decoded.utf8.size; start += kPieceBytes) {
    const Bytes piece = decoded.utf8.slice(start, std::min(kPieceBytes, decoded.utf8.size - start));
    line_feeds += std::ranges::count(piece.text(), '\n');
    returns += line_feeds == 0 ? std::ranges::count(piece.text(), '\r') : 0;
    if (const size_t zero = piece.text().find('\0'); zero != std::string_view::npos) {
      decoded = {decoded.utf8.slice(0, start + zero), "holds a zero byte"};
    }
    release_pages(piece);
  }
  if (!decoded.fault.empty()) {
    throw FormatError(fmt::format("line {} {}: unless the file is damaged, {}", decoded.last_line(),
                                  decoded.fault, kRemedyForEncoding));
  }
  // Windows' `copy` appends an end-of-file mark.
  const size_t size = decoded.utf8.size - (decoded.utf8.text().ends_with('\x1A') ? 1 : 0);
  return {decoded.utf8.slice(0, size), std::max(line_feeds, returns) + 1};
}

}  // namespace packrun::formats::csv
