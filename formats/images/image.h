// JPEG and PNG files, with the pixels that PIL's convert("RGB") gives.
#pragma once

#include <cstdint>
#include <memory>

#include "formats/bytes.h"

namespace packrun::formats {

inline constexpr int64_t kImageChannels = 3;

/// Where PIL, too, refuses an image.
inline constexpr int64_t kMaxImagePixels = 178'956'970;

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  int64_t bytes() const { return height * width * kImageChannels; }
  bool operator==(const ImageSize&) const = default;
};

struct Image {
  ImageSize size;
  std::unique_ptr<uint8_t[]> pixels;  ///< height x width x RGB
  bool was_clipped = false;           ///< it held 16-bit grey above 255, which became white

  uint8_t* row(int64_t index) const { return pixels.get() + index * size.width * kImageChannels; }
};

/// The content decides the format. Throws FormatError, also for a file that has lost some pixels.
Image decode_image(const Bytes& file, int64_t max_pixels = kMaxImagePixels);

}  // namespace packrun::formats
