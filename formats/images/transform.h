#pragma once

#include <optional>

#include "formats/images/image.h"

namespace packrun::formats {

/// torchvision's Resize and then CenterCrop, as they act on a PIL image.
struct ImageTransform {
  std::optional<int64_t> shorter_side;  ///< at most one of this and `resize`
  std::optional<ImageSize> resize;
  std::optional<ImageSize> crop;

  ImageSize resized_size(ImageSize input) const;
  ImageSize output_size(ImageSize input) const { return crop.value_or(resized_size(input)); }

  /// Writes RGB x height x width bytes. Only the pixels that the crop keeps are computed.
  void apply(const Image& image, uint8_t* output) const;
};

}  // namespace packrun::formats
