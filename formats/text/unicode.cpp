#include "formats/text/unicode.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "formats/mapped_file.h"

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

/// Returns how many bytes `encoding` allows, and appends their text to `text` unless that is null.
size_t convert_to_utf8(const Bytes& bytes, const std::string& encoding, std::string* text) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    throw FormatError(fmt::format(
        "this system knows no encoding {}: `iconv -l` lists the names for 'encoding', such as "
        "utf-8, latin1 and windows-1250",
        quoted_text(encoding)));
  }
  const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(opened,
                                                                                    iconv_close);
  char* input = const_cast<char*>(bytes.text().data());
  size_t input_left = bytes.size;
  size_t left_at_release = input_left;
  std::array<char, 65536> block;  // left uninitialised: this runs for each distinct label
  for (bool is_last = false; !is_last;) {
    is_last = input_left == 0;  // a call without input gives up a letter that awaited an accent
    char* output = block.data();
    size_t output_left = block.size();
    const size_t result =
        iconv(converter.get(), is_last ? nullptr : &input, &input_left, &output, &output_left);
    is_last = is_last || (result == static_cast<size_t>(-1) && errno != E2BIG);
    if (text != nullptr) {
      text->append(block.data(), output);
    }
    if (left_at_release - input_left > kReleasePagesEvery) {
      release_pages(bytes);
      left_at_release = input_left;
    }
  }
  return bytes.size - input_left;
}

}  // namespace

size_t DecodedText::last_line() const {
  const std::string_view text = utf8.text();
  return 1 + std::max(std::ranges::count(text, '\n'),
                      text.find('\n') == std::string::npos ? std::ranges::count(text, '\r') : 0);
}

DecodedText to_utf8(const Bytes& bytes, const std::string& encoding) {
  const auto mark = std::ranges::find_if(kByteOrderMarks, [&](const ByteOrderMark& each) {
    return bytes.text().starts_with(each.start);
  });
  const bool is_marked = mark != kByteOrderMarks.end();
  const std::string name = is_marked ? mark->name : encoding.empty() ? "UTF-8" : encoding;
  const Bytes body = bytes.from(is_marked ? mark->start.size() : 0);
  const auto text = name == "UTF-8" ? nullptr : std::make_shared<std::string>();
  const size_t valid = convert_to_utf8(body, name, text.get());
  return {text ? Bytes{reinterpret_cast<const std::byte*>(text->data()), text->size(), text}
               : body.slice(0, valid),
          valid == body.size ? "" : "is not valid " + name};
}

DecodedText to_utf8(std::string_view bytes, const std::string& encoding) {
  return to_utf8(Bytes{reinterpret_cast<const std::byte*>(bytes.data()), bytes.size()}, encoding);
}

}  // namespace packrun::formats
