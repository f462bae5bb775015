// The image formats that store pixels as they are. These throw FormatError.
#pragma once

#include "formats/images/image.h"

namespace packrun::formats {

/// Uncompressed, with a palette or 24 or 32 bits a pixel.
Image decode_bmp(const Bytes& file, int64_t max_pixels);

/// Binary PPM or PGM, with levels up to 255.
Image decode_ppm(const Bytes& file, int64_t max_pixels);

}  // namespace packrun::formats
