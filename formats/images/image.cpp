#include "formats/images/image.h"

#include <fmt/format.h>

#include <array>

#include "formats/content.h"
#include "formats/images/decoders.h"

namespace packrun::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::array<Signature, 9> kOtherFormats{{
    {8, "WEBP", "a WebP"},
    {0, "GIF8", "a GIF"},
    {0, "BM", "a BMP"},
    {0, "II*\0"sv, "a TIFF"},
    {0, "MM\0*"sv, "a TIFF"},
    {0, "P5", "a PGM"},
    {0, "P6", "a PPM"},
    {4, "ftypavif", "an AVIF"},
    {4, "ftyphei", "a HEIC"},
}};

}  // namespace

Image blank_image(ImageSize size, int64_t max_pixels) {
  if (size.height * size.width > max_pixels) {
    throw FormatError(fmt::format("it claims to be {} high and {} wide; the limit is {} pixels",
                                  size.height, size.width, max_pixels));
  }
  return {size, std::make_unique_for_overwrite<uint8_t[]>(size.bytes())};
}

Image decode_image(const Bytes& file, int64_t max_pixels, int bit_depth) {
  if (file.text().starts_with("\xff\xd8\xff")) {
    return decode_jpeg(file, max_pixels);
  }
  if (file.text().starts_with("\x89PNG")) {
    return decode_png(file, max_pixels, bit_depth);
  }
  if (const Signature* other = find_signature(kOtherFormats, file.text())) {
    throw FormatError(fmt::format(
        "it is {} image, and only JPEG and PNG are read: convert it to PNG", other->what));
  }
  throw_wrong_content(file, "a JPEG or PNG image");
}

}  // namespace packrun::formats
