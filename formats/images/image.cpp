#include "formats/images/image.h"

#include <fmt/format.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// These need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "formats/content.h"
#include "formats/images/bitmaps.h"

namespace packrun::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::array<Signature, 6> kOtherFormats{{
    {8, "WEBP", "a WebP"},
    {0, "GIF8", "a GIF"},
    {0, "II*\0"sv, "a TIFF"},
    {0, "MM\0*"sv, "a TIFF"},
    {4, "ftypavif", "an AVIF"},
    {4, "ftyphei", "a HEIC"},
}};

// Encoders write about ten. Each costs a pass over the whole image, however few bytes it has.
constexpr int kMaxScans = 500;
constexpr int kInks = 4;

/// The inks are stored inverted, as Photoshop writes them. The rounding is PIL's.
void cmyk_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < inks.size(); pixel += kInks) {
    const int white = inks[pixel + 3];
    for (int channel = 0; channel < kImageChannels; ++channel) {
      const int product = (255 - inks[pixel + channel]) * white + 128;
      *rgb++ = static_cast<uint8_t>(white - ((product + (product >> 8)) >> 8));
    }
  }
}

/// libjpeg reports errors by longjmp, so all that needs destroying is a member.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  Image decode(const Bytes& file, int64_t max_pixels) {
    if (setjmp(on_failure_) != 0) {
      throw FormatError(errors_.msg_code == JWRN_JPEG_EOF
                            ? "it is cut short"
                            : std::string("it cannot be read as JPEG (") + cause_.data() + ")");
    }
    read(file, max_pixels);
    return std::move(image_);
  }

 private:
  static JpegDecoder& of(j_common_ptr state) {
    return *static_cast<JpegDecoder*>(state->client_data);
  }

  static void on_error(j_common_ptr state) {
    state->err->format_message(state, of(state).cause_.data());
    std::longjmp(of(state).on_failure_, 1);
  }

  /// After these warnings libjpeg makes pixels up. Others, such as of stray bytes, lose nothing.
  static void on_message(j_common_ptr state, int /*level*/) {
    for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (state->err->msg_code == code) {
        on_error(state);
      }
    }
  }

  static void on_progress(j_common_ptr state) {
    JpegDecoder& self = of(state);
    if (self.state_.input_scan_number > kMaxScans) {
      std::snprintf(self.cause_.data(), self.cause_.size(), "it has over %d scans", kMaxScans);
      std::longjmp(self.on_failure_, 1);
    }
  }

  /// Stops at the last row: what follows it is no part of the picture.
  void read(const Bytes& file, int64_t max_pixels) {
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file.data), file.size);
    jpeg_read_header(&state_, TRUE);
    image_ = blank_image({state_.image_height, state_.image_width}, max_pixels);
    const bool has_inks = state_.num_components == kInks;
    state_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    inks_.resize(has_inks ? kInks * image_.size.width : 0);
    jpeg_start_decompress(&state_);
    for (int64_t row = 0; row < image_.size.height; ++row) {
      JSAMPROW target = has_inks ? inks_.data() : image_.row(row);
      jpeg_read_scanlines(&state_, &target, 1);
      cmyk_to_rgb(inks_, image_.row(row));
    }
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_failure_{};
  std::array<char, JMSG_LENGTH_MAX> cause_{};
  std::vector<uint8_t> inks_;  ///< one row; empty unless the image is CMYK
  Image image_;
};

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

Image blank_image(ImageSize size, int64_t max_pixels) {
  if (size.height * size.width > max_pixels) {
    throw FormatError(fmt::format("it claims to be {} high and {} wide; the limit is {} pixels",
                                  size.height, size.width, max_pixels));
  }
  return {size, std::make_unique_for_overwrite<uint8_t[]>(size.bytes())};
}

Image decode_image(const Bytes& file, int64_t max_pixels, int bit_depth) {
  if (file.text().starts_with("\xff\xd8\xff")) {
    return JpegDecoder().decode(file, max_pixels);
  }
  if (file.text().starts_with("\x89PNG")) {
    return PngDecoder(file).decode(max_pixels, bit_depth);
  }
  if (file.text().starts_with("BM")) {
    return decode_bmp(file, max_pixels);
  }
  if (file.text().starts_with("P5") || file.text().starts_with("P6")) {
    return decode_ppm(file, max_pixels);
  }
  if (const Signature* other = find_signature(kOtherFormats, file.text())) {
    throw FormatError(fmt::format(
        "it is {} image, and only JPEG, PNG, BMP, PPM and PGM are read: convert it to PNG",
        other->what));
  }
  throw_wrong_content(file, "a JPEG or PNG image");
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
