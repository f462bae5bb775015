#include <vector>

#include "formats/images/transform.h"
#include "tests/fuzz/fuzz.h"

namespace {

void decode_and_transform(const packrun::formats::Bytes& file) {
  using namespace packrun::formats;
  constexpr int64_t kMostPixels = 1 << 16;  // larger images only slow the search
  const Image image = decode_image(file, kMostPixels);
  for (const ImageTransform& transform :
       {ImageTransform{.shorter_side = 9, .crop = ImageSize{8, 12}},
        ImageTransform{.resize = ImageSize{5, 3}}, ImageTransform{.crop = ImageSize{7, 7}}}) {
    std::vector<uint8_t> output(transform.output_size(image.size).bytes());
    transform.apply(image, output.data());
  }
}

}  // namespace

PACKRUN_FUZZ(packrun::formats::FormatError, decode_and_transform)
