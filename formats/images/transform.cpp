// PIL's bilinear resampling, with its arithmetic: first across and then down, each rounded to
// bytes. LibTorch's operator has coarser weights, and cannot leave out what a crop drops.
#include "formats/images/transform.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace packrun::formats {
namespace {

constexpr int kWeightBits = 22;
constexpr int32_t kHalfLevel = 1 << (kWeightBits - 1);

/// The neighbouring pixels along an axis that make one resized pixel.
struct Blend {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

/// A triangle, which widens as the image shrinks so that no pixel is skipped.
Blend blend_at(int64_t position, int64_t input, int64_t resized) {
  const double scale = static_cast<double>(input) / static_cast<double>(resized);
  const double reach = std::max(scale, 1.0);
  const double centre = (static_cast<double>(position) + 0.5) * scale;
  Blend blend{std::max<int64_t>(0, static_cast<int64_t>(std::floor(centre - reach + 0.5)))};
  const int64_t end = std::min(input, static_cast<int64_t>(std::floor(centre + reach + 0.5)));
  std::vector<double> shares;
  for (int64_t pixel = blend.first; pixel < end; ++pixel) {
    const double distance = (static_cast<double>(pixel) - centre + 0.5) * (1 / reach);
    shares.push_back(std::max(0.0, 1 - std::abs(distance)));
  }
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (const double share : shares) {
    blend.weights.push_back(static_cast<int32_t>(std::lround(share / total * (1 << kWeightBits))));
  }
  return blend;
}

/// One axis of the output: `padding` black pixels, a pixel for each blend, and black to its end.
struct AxisPlan {
  int64_t padding = 0;
  std::vector<Blend> blends;
};

AxisPlan plan_axis(int64_t input, int64_t resized, int64_t output) {
  AxisPlan plan{std::max<int64_t>(0, output - resized) / 2};
  const int64_t excess = std::max<int64_t>(0, resized - output);
  const int64_t first = excess / 2 + (excess % 4 == 3 ? 1 : 0);  // Python rounds halves to even
  for (int64_t position = first; position < first + std::min(resized, output); ++position) {
    plan.blends.push_back(input == resized ? Blend{position, {1 << kWeightBits}}
                                           : blend_at(position, input, resized));
  }
  return plan;
}

uint8_t to_level(int32_t sum) {
  return static_cast<uint8_t>(std::min(sum >> kWeightBits, 255));
}

/// From RGB pixels to a run of each channel in turn.
void blend_across(const uint8_t* row, const std::vector<Blend>& blends, uint8_t* output) {
  const int64_t width = std::ssize(blends);
  for (const Blend& blend : blends) {
    std::array<int32_t, kImageChannels> sums{kHalfLevel, kHalfLevel, kHalfLevel};
    const uint8_t* level = row + blend.first * kImageChannels;
    for (const int32_t weight : blend.weights) {
      for (int32_t& sum : sums) {
        sum += *level++ * weight;
      }
    }
    for (int64_t channel = 0; channel < kImageChannels; ++channel) {
      output[channel * width] = to_level(sums[channel]);
    }
    ++output;
  }
}

/// `rows` starts at the blend's first, and each is as long as `sums`.
void blend_down(const uint8_t* rows, const Blend& blend, std::vector<int32_t>& sums) {
  std::ranges::fill(sums, kHalfLevel);
  for (const int32_t weight : blend.weights) {
    for (int32_t& sum : sums) {
      sum += *rows++ * weight;
    }
  }
}

}  // namespace

ImageSize ImageTransform::resized_size(ImageSize input) const {
  if (!shorter_side) {
    return resize.value_or(input);
  }
  const int64_t shorter = std::min(input.height, input.width);
  return {*shorter_side * input.height / shorter, *shorter_side * input.width / shorter};
}

void ImageTransform::apply(const Image& image, uint8_t* output) const {
  const ImageSize resized = resized_size(image.size);
  const ImageSize size = output_size(image.size);
  const AxisPlan across = plan_axis(image.size.width, resized.width, size.width);
  const AxisPlan down = plan_axis(image.size.height, resized.height, size.height);

  const int64_t width = std::ssize(across.blends);
  const int64_t row_bytes = width * kImageChannels;
  const int64_t top = down.blends.front().first;
  const int64_t bottom = down.blends.back().first + std::ssize(down.blends.back().weights);
  std::vector<uint8_t> narrowed((bottom - top) * row_bytes);
  for (int64_t row = top; row < bottom; ++row) {
    blend_across(image.row(row), across.blends, &narrowed[(row - top) * row_bytes]);
  }

  std::fill_n(output, size.bytes(), 0);
  std::vector<int32_t> sums(row_bytes);
  int64_t row = down.padding;
  for (const Blend& blend : down.blends) {
    blend_down(&narrowed[(blend.first - top) * row_bytes], blend, sums);
    for (int64_t channel = 0; channel < kImageChannels; ++channel) {
      const int32_t* run = &sums[channel * width];
      std::transform(run, run + width,
                     output + (channel * size.height + row) * size.width + across.padding,
                     to_level);
    }
    ++row;
  }
}

}  // namespace packrun::formats
