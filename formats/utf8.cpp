#include "formats/utf8.h"

#include <iconv.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <type_traits>

namespace packrun::formats {

Utf8Character first_character(std::string_view text) {
  if (text.empty()) {
    return {};
  }
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) {
    return {lead, 1};
  }
  // This pair is built into the C library, so it needs no locale and no module on the host.
  thread_local const std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> converter(
      iconv_open("UCS-4LE", "UTF-8"), iconv_close);
  Utf8Character character{0, std::min<size_t>(std::countl_one(lead), text.size())};
  char* input = const_cast<char*>(text.data());
  char* output = reinterpret_cast<char*>(&character.code);
  size_t input_left = character.bytes;
  size_t output_left = sizeof character.code;
  iconv(converter.get(), &input, &input_left, &output, &output_left);
  return output_left == 0 && character.code <= 0x10ffff ? character : Utf8Character{};
}

}  // namespace packrun::formats
