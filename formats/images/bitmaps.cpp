#include "formats/images/bitmaps.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace packrun::formats {
namespace {

/// The next number of a PPM file's header, after any spaces and comments.
int32_t take_header_number(std::string_view& text) {
  while (text.find_first_of(" \t\r\n#") == 0) {
    text.remove_prefix(text.front() == '#' ? std::min(text.find('\n'), text.size()) : 1);
  }
  int32_t number = 0;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), number).ptr -
                     text.data());
  if (number <= 0) {
    throw FormatError("its PPM or PGM header is damaged");
  }
  return number;
}

}  // namespace

Image decode_bmp(const Bytes& file, int64_t max_pixels) {
  constexpr size_t kFileHeaderBytes = 14;
  constexpr size_t kLeastInfoBytes = 40;
  constexpr uint32_t kHasMasks = 3;
  constexpr std::string_view kUsualMasks("\0\0\xff\0\0\xff\0\0\xff\0\0\0", 12);
  ByteReader header(file.text(), kFileHeaderBytes - sizeof(uint32_t));
  const size_t start = header.read<uint32_t>();
  const size_t info_bytes = header.read<uint32_t>();
  const int64_t width = header.read<int32_t>();
  const int64_t height = header.read<int32_t>();  // negative if the top row comes first
  header.skip(sizeof(uint16_t));
  const int64_t bits = header.read<uint16_t>();
  const auto compression = header.read<uint32_t>();
  const bool has_palette = bits == 1 || bits == 4 || bits == 8;
  const bool is_plain =
      compression == 0 ||
      (compression == kHasMasks && bits == 32 &&
       ByteReader(file.text(), kFileHeaderBytes + kLeastInfoBytes).take(kUsualMasks.size()) ==
           kUsualMasks);
  if (info_bytes < kLeastInfoBytes || width <= 0 || height == 0 || !is_plain ||
      !(has_palette || bits == 24 || bits == 32)) {
    throw FormatError("it is a damaged, compressed or rare kind of BMP image: convert it to PNG");
  }
  Image image = blank_image({std::abs(height), width}, max_pixels);
  const std::string_view palette = file.slice(0, start).from(kFileHeaderBytes + info_bytes).text();
  ByteReader rows(file.text(), start);
  for (int64_t index = 0; index < image.size.height; ++index) {
    const std::string_view row = rows.take((width * bits + 31) / 32 * 4);
    uint8_t* rgb = image.row(height < 0 ? index : height - 1 - index);
    for (int64_t bit = 0; bit < width * bits; bit += bits) {
      std::string_view colour = row.substr(bit / 8);
      if (has_palette) {
        const size_t entry =
            (static_cast<uint8_t>(colour.front()) >> (8 - bits - bit % 8)) & ((1U << bits) - 1);
        colour = ByteReader(palette, 4 * entry).take(kImageChannels);
      }
      rgb = std::reverse_copy(colour.begin(), colour.begin() + kImageChannels, rgb);
    }
  }
  return image;
}

Image decode_ppm(const Bytes& file, int64_t max_pixels) {
  const int64_t copies = file.text().starts_with("P5") ? kImageChannels : 1;
  std::string_view text = file.text().substr(2);
  const int64_t width = take_header_number(text);
  const int64_t height = take_header_number(text);
  if (take_header_number(text) != UINT8_MAX) {
    throw FormatError("it is a PPM or PGM image whose levels do not end at 255: convert it to PNG");
  }
  Image image = blank_image({height, width}, max_pixels);
  uint8_t* output = image.pixels.get();
  ByteReader levels(text, 1);
  for (const char level : levels.take(image.size.bytes() / copies)) {
    output = std::fill_n(output, copies, static_cast<uint8_t>(level));
  }
  return image;
}

}  // namespace packrun::formats
