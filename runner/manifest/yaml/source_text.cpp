#include "runner/manifest/yaml/source_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>

#include "formats/bytes.h"
#include "formats/text/unicode.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {
namespace {

// Stops at the limit, since a pipe or a device has no size to ask for.
std::string read_bytes(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (stream && bytes.size() <= kMaxFileBytes) {
    stream.read(buffer.data(), buffer.size());
    bytes.append(buffer.data(), static_cast<size_t>(stream.gcount()));
  }
  if (bytes.size() > kMaxFileBytes) {
    throw ManifestError{
        {},
        fmt::format("the manifest is larger than the limit of {} MiB", kMaxFileBytes >> 20),
        "write similar jobs as a sweep"};
  }
  if (!stream.eof()) {
    const std::string reason = std::strerror(errno);
    throw ManifestError{{}, "cannot read the manifest: " + reason, suggest_file(file)};
  }
  return bytes;
}

constexpr auto kOddSpaces =
    std::to_array<std::string_view>({"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u202f"});
constexpr auto kOfNoWidth = std::to_array<std::string_view>({"\u200b", "\u2060", "\ufeff"});

/// The UTF-16 code unit of an escape such as \ud83d at the start of `text`, or 0.
uint32_t escaped_unit(std::string_view text) {
  constexpr size_t kLength = 6;
  uint32_t unit = 0;
  const bool is_escape =
      text.size() >= kLength && text.starts_with("\\u") &&
      std::from_chars(&text[2], text.data() + kLength, unit, 16).ptr == text.data() + kLength;
  return is_escape ? unit : 0;
}

/// Moves the text in double quotes from the start of `line`. JSON escapes an emoji as two halves,
/// which YAML knows only as one.
void append_quoted(std::string& text, std::string_view& line) {
  size_t length = 1;
  for (bool is_closed = false; !line.empty();) {
    if (const uint32_t high = escaped_unit(line);
        high >> 10 == 0x36 && escaped_unit(line.substr(6)) >> 10 == 0x37) {
      text += fmt::format(
          "\\U{:08x}", 0x10000 + ((high & 0x3ff) << 10) + (escaped_unit(line.substr(6)) & 0x3ff));
      length = 12;
    } else {
      text += line.substr(0, length);
    }
    line.remove_prefix(std::min(length, line.size()));
    if (is_closed) {
      return;
    }
    is_closed = line.starts_with('"');
    length = line.starts_with('\\') ? 2 : 1;
  }
}

void append_line(std::string& text, std::string_view line) {
  const size_t start = std::min(line.find_first_not_of(" \t"), line.size());
  const bool has_content = start < line.size() && line[start] != '#' && line[start] != '\n';
  text += has_content ? std::string(line.substr(0, start)) : std::string(start, ' ');
  line.remove_prefix(start);
  char last_mark = ':';
  while (!line.empty()) {
    const auto comes_next = [&](std::string_view mark) { return line.starts_with(mark); };
    size_t length = 1;
    if (const auto* odd = std::ranges::find_if(kOddSpaces, comes_next); odd != kOddSpaces.end()) {
      text += ' ';
      length = odd->size();
    } else if (std::ranges::any_of(kOfNoWidth, comes_next)) {
      length = kOfNoWidth.front().size();
    } else if (line[0] == '\t' || line[0] == ' ') {
      text += ' ';
    } else {
      const bool starts_value = std::string_view(":-[{,'").find(last_mark) != std::string::npos;
      if (starts_value && line[0] == '"') {
        append_quoted(text, line);
        last_mark = '"';
        continue;
      }
      if (starts_value && line[0] == '\'') {
        length = std::min(line.find(line[0], 1), line.size() - 1) + 1;
      }
      last_mark = line[length - 1];
      text += line.substr(0, length);
    }
    line.remove_prefix(length);
  }
}

}  // namespace

std::string read_source_text(const std::filesystem::path& file) {
  const std::string bytes = read_bytes(file);
  formats::DecodedText decoded;
  try {
    decoded = formats::to_utf8(bytes);
  } catch (const formats::FormatError& error) {
    throw ManifestError{{}, error.what()};
  }
  std::string text = replaced(replaced(decoded.utf8.text(), "\r\n", "\n"), "\r", "\n");
  const auto is_control = [](unsigned char byte) {
    return byte < ' ' && byte != '\n' && byte != '\t';
  };
  const auto control = static_cast<size_t>(std::ranges::find_if(text, is_control) - text.begin());
  if (control < text.size()) {
    throw ManifestError{
        place_at(text, control),
        "the control character " + in_quotes(text.substr(control, 1)) + " cannot be in a manifest",
        "a manifest is YAML text; check that this is the right file, and save it as UTF-8"};
  }
  if (!decoded.fault.empty()) {
    throw ManifestError{place_at(text, text.size()), "this line " + decoded.fault,
                        "save the file as UTF-8"};
  }
  return text;
}

std::string with_plain_spaces(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  while (!text.empty()) {
    const size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    append_line(plain, text.substr(0, length));
    text.remove_prefix(length);
  }
  return plain;
}

Place place_at(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const size_t line_start = before.rfind('\n') + 1;
  return {static_cast<int>(std::ranges::count(before, '\n')) + 1,
          static_cast<int>(before.size() - line_start) + 1};
}

}  // namespace packrun::manifest
