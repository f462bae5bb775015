#include "formats/unicode.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "formats/bytes.h"

namespace packrun::formats {
namespace {

using namespace std::string_view_literals;

struct ByteOrderMark {
  std::string_view start;
  const char* name;
};

// UTF-32LE comes first because its mark starts with UTF-16LE's.
constexpr std::array<ByteOrderMark, 5> kByteOrderMarks{{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                        {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                        {"\xFF\xFE", "UTF-16LE"},
                                                        {"\xFE\xFF", "UTF-16BE"},
                                                        {"\xEF\xBB\xBF", "UTF-8"}}};

/// Returns false, with the text so far in `text`, at bytes that `encoding` does not allow.
bool convert(std::string_view bytes, const char* encoding, std::string& text) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    throw FormatError(fmt::format("this system cannot read {}: save the file as UTF-8", encoding));
  }
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened,
                                                                                    iconv_close);
  text.clear();
  char* input = const_cast<char*>(bytes.data());
  size_t input_left = bytes.size();
  std::array<char, 16384> block{};
  while (input_left > 0) {
    char* output = block.data();
    size_t output_left = block.size();
    const size_t result = iconv(converter.get(), &input, &input_left, &output, &output_left);
    const bool failed = result == static_cast<size_t>(-1) && errno != E2BIG;
    text.append(block.data(), output);
    if (failed) {
      return false;
    }
  }
  return true;
}

/// Separators, digits and line ends are ASCII, so UTF-16 has a zero in many of its high bytes.
const char* unmarked_utf16(std::string_view bytes) {
  const std::string_view sample = bytes.substr(0, 4096);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < sample.size(); ++i) {
    zeros[i % 2] += sample[i] == '\0' ? 1 : 0;
  }
  if (std::max(zeros[0], zeros[1]) <= sample.size() / 8 + 2 * std::min(zeros[0], zeros[1])) {
    return nullptr;
  }
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

}  // namespace

DecodedText to_utf8(std::string_view bytes, std::string& converted) {
  const auto mark = std::ranges::find_if(
      kByteOrderMarks, [&](const ByteOrderMark& each) { return bytes.starts_with(each.start); });
  const char* encoding = nullptr;
  if (mark != kByteOrderMarks.end()) {
    bytes.remove_prefix(mark->start.size());
    encoding = mark->name;
  } else {
    encoding = unmarked_utf16(bytes);
  }
  if (encoding != nullptr) {
    const bool is_valid = convert(bytes, encoding, converted);
    return {converted, is_valid ? "" : fmt::format("is not valid {}", encoding)};
  }
  if (std::ranges::all_of(bytes, [](char byte) { return (byte & 0x80) == 0; })) {
    return {bytes};
  }
  if (convert(bytes, "UTF-8", converted)) {
    return {converted};
  }
  const bool is_valid = convert(bytes, "WINDOWS-1252", converted);
  return {converted, is_valid ? "" : "is neither UTF-8 nor Windows-1252", true};
}

}  // namespace packrun::formats
