// What image.cpp shares with the decoder of each format.
#pragma once

#include "formats/images/image.h"

namespace packrun::formats {

/// An image of the size that a header claims, or FormatError. Its memory stays untouched, so a
/// false claim costs nothing.
Image blank_image(ImageSize size, int64_t max_pixels);

Image decode_jpeg(const Bytes& file, int64_t max_pixels);
Image decode_png(const Bytes& file, int64_t max_pixels, int bit_depth);

}  // namespace packrun::formats
