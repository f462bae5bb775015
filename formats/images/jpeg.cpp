#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// These need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "formats/images/decoders.h"

namespace packrun::formats {
namespace {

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

}  // namespace

Image decode_jpeg(const Bytes& file, int64_t max_pixels) {
  return JpegDecoder().decode(file, max_pixels);
}

}  // namespace packrun::formats
