// Image files, with the pixels that PIL's convert("RGB") gives, but for 16-bit grey, which
// PIL clips.
#pragma once

#include <cstdint>
#include <memory>

#include "formats/bytes.h"

namespace packrun::formats {

inline constexpr int64_t kImageChannels = 3;

/// Where PIL, too, refuses an image.
inline constexpr int64_t kMaxImagePixels = 178'956'970;

inline constexpr int kWideBits = 16;

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  int64_t bytes() const { return height * width * kImageChannels; }
  bool operator==(const ImageSize&) const = default;
};

struct Image {
  ImageSize size;
  std::unique_ptr<uint8_t[]> pixels;  ///< height x width x RGB
  uint16_t brightest = 0;             ///< of a file with 16 bits a channel, the highest level

  uint8_t* row(int64_t index) const { return pixels.get() + index * size.width * kImageChannels; }
};

/// An image of the size that a header claims, or FormatError. Its memory stays untouched, so a
/// false claim costs nothing.
Image blank_image(ImageSize size, int64_t max_pixels);

/// The content decides the format. Throws FormatError, also for a file that has lost some pixels.
/// A file with 16 bits a channel uses only the lowest `bit_depth`, of which the highest 8 are kept.
Image decode_image(const Bytes& file, int64_t max_pixels = kMaxImagePixels,
                   int bit_depth = kWideBits);

enum class WidePng { no, grey, other };

/// Whether it is a PNG file with 16 bits a channel, going by its header alone.
WidePng wide_png_kind(const Bytes& file);

}  // namespace packrun::formats
