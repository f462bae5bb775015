#include <png.h>

#include <algorithm>
#include <csetjmp>

#include "formats/images/decoders.h"

namespace packrun::formats {
namespace {

/// Each row starts with its 16-bit samples, which PIL clips rather than scales.
void clip_grey_to_rgb(Image& image) {
  for (int64_t index = 0; index < image.size.height; ++index) {
    uint8_t* row = image.row(index);
    for (int64_t column = image.size.width; column-- > 0;) {
      const bool is_clipped = row[2 * column] != 0;
      const uint8_t grey = is_clipped ? 255 : row[2 * column + 1];
      std::fill_n(row + kImageChannels * column, kImageChannels, grey);
      image.was_clipped = image.was_clipped || is_clipped;
    }
  }
}

/// libpng reports errors by longjmp, so all that needs destroying is a member.
class PngDecoder {
 public:
  explicit PngDecoder(const Bytes& file) : rest_(file.text()) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&state_, &info_, nullptr); }

  Image decode(int64_t max_pixels) {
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
    const bool is_wide_grey = png_get_bit_depth(state_, info_) == 16 &&
                              png_get_color_type(state_, info_) == PNG_COLOR_TYPE_GRAY;
    if (!is_wide_grey) {
      png_set_expand(state_);
      png_set_strip_16(state_);
      png_set_strip_alpha(state_);
      png_set_gray_to_rgb(state_);
    }
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t row = 0; row < image_.size.height; ++row) {
        png_read_row(state_, image_.row(row), nullptr);
      }
    }
    if (is_wide_grey) {
      clip_grey_to_rgb(image_);
    }
  }

  std::string_view rest_;
  png_structp state_ = nullptr;
  png_infop info_ = nullptr;
  std::string failure_;
  Image image_;
};

}  // namespace

Image decode_png(const Bytes& file, int64_t max_pixels) {
  return PngDecoder(file).decode(max_pixels);
}

}  // namespace packrun::formats
