#include <fmt/format.h>
#include <png.h>

#include <algorithm>
#include <csetjmp>

#include "formats/images/decoders.h"

namespace packrun::formats {
namespace {

void narrow_levels(const uint16_t* levels, int bit_depth, Image& image) {
  const int64_t count = image.size.bytes();
  image.brightest = *std::max_element(levels, levels + count);
  if (image.brightest >> bit_depth != 0) {
    throw FormatError(fmt::format("it has the level {}, which needs more than a 'bit_depth' of {}",
                                  image.brightest, bit_depth));
  }
  std::transform(levels, levels + count, image.pixels.get(),
                 [&](uint16_t level) { return static_cast<uint8_t>(level >> (bit_depth - 8)); });
}

/// libpng reports errors by longjmp, so all that needs destroying is a member.
class PngDecoder {
 public:
  explicit PngDecoder(const Bytes& file) : rest_(file.text()) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&state_, &info_, nullptr); }

  Image decode(int64_t max_pixels, int bit_depth) {
    state_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp /*state*/, const char* /*warning*/) {});
    info_ = png_create_info_struct(state_);
    if (info_ == nullptr) {
      throw std::runtime_error("libpng cannot start: it may be another version than the build's");
    }
    if (setjmp(png_jmpbuf(state_)) != 0) {
      throw FormatError(failure_);
    }
    read(max_pixels);
    if (wide_) {
      narrow_levels(wide_.get(), bit_depth, image_);
    }
    return std::move(image_);
  }

 private:
  static void on_error(png_structp state, const char* cause) {
    static_cast<PngDecoder*>(png_get_error_ptr(state))->failure_ =
        std::string("it cannot be read as PNG (") + cause + ")";
    png_longjmp(state, 1);
  }

  static void supply(png_structp state, png_bytep target, size_t count) {
    auto& self = *static_cast<PngDecoder*>(png_get_io_ptr(state));
    if (count > self.rest_.size()) {
      self.failure_ = "it is cut short";
      png_longjmp(state, 1);
    }
    self.rest_.remove_prefix(self.rest_.copy(reinterpret_cast<char*>(target), count));
  }

  /// Stops at the last row: what follows it is no part of the picture.
  void read(int64_t max_pixels) {
    png_set_read_fn(state_, this, supply);
    // Text and colour profiles change no pixel, and may unpack to any size.
    png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_user_limits(state_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // blank_image() says more
    png_read_info(state_, info_);
    image_ = blank_image({png_get_image_height(state_, info_), png_get_image_width(state_, info_)},
                         max_pixels);
    if (png_get_bit_depth(state_, info_) == kWideBits) {
      wide_ = std::make_unique_for_overwrite<uint16_t[]>(image_.size.bytes());
      png_set_swap(state_);
    }
    png_set_expand(state_);
    png_set_strip_alpha(state_);
    png_set_gray_to_rgb(state_);
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t row = 0; row < image_.size.height; ++row) {
        png_read_row(state_, row_at(row), nullptr);
      }
    }
  }

  png_bytep row_at(int64_t row) const {
    return wide_ ? reinterpret_cast<png_bytep>(&wide_[row * image_.size.width * kImageChannels])
                 : image_.row(row);
  }

  std::string_view rest_;
  png_structp state_ = nullptr;
  png_infop info_ = nullptr;
  std::string failure_;
  Image image_;
  std::unique_ptr<uint16_t[]> wide_;  ///< its levels, if they have 16 bits
};

}  // namespace

Image decode_png(const Bytes& file, int64_t max_pixels, int bit_depth) {
  return PngDecoder(file).decode(max_pixels, bit_depth);
}

WidePng wide_png_kind(const Bytes& file) {
  constexpr size_t kDepthAt = 24;  // the colour type follows it
  const std::string_view bytes = file.text();
  if (!bytes.starts_with("\x89PNG") || bytes.size() <= kDepthAt + 1 ||
      bytes[kDepthAt] != kWideBits) {
    return WidePng::no;
  }
  return bytes[kDepthAt + 1] == PNG_COLOR_TYPE_GRAY ? WidePng::grey : WidePng::other;
}

}  // namespace packrun::formats
