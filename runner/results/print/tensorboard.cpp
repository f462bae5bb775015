#include "runner/results/print/tensorboard.h"

#include <bit>
#include <cstdint>
#include <string_view>

namespace packrun::results {
namespace {

template <typename Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// A protocol buffer. Each call adds the field of that number.
class ProtoMessage {
 public:
  ProtoMessage& whole(unsigned field, uint64_t value) { return key(field, 0).varint(value); }
  ProtoMessage& real(unsigned field, double value) {
    return key(field, 1).raw(little_endian(value));
  }
  ProtoMessage& real(unsigned field, float value) {
    return key(field, 5).raw(little_endian(value));
  }
  ProtoMessage& text(unsigned field, std::string_view value) {
    return key(field, 2).varint(value.size()).raw(value);
  }
  ProtoMessage& message(unsigned field, const ProtoMessage& value) {
    return text(field, value.bytes_);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  ProtoMessage& key(unsigned field, unsigned wire_type) { return varint(field << 3U | wire_type); }
  ProtoMessage& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7U) {
      bytes_ += static_cast<char>(value | 0x80U);
    }
    bytes_ += static_cast<char>(value);
    return *this;
  }
  ProtoMessage& raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

/// The bytes, and their CRC-32C as TFRecord masks it.
std::string with_masked_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      crc = (crc >> 1U) ^ ((crc & 1U) * 0x82f63b78U);
    }
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string tf_record(const ProtoMessage& event) {
  return with_masked_crc(little_endian(uint64_t{event.bytes().size()})) +
         with_masked_crc(event.bytes());
}

/// A `Summary` for the HParams dashboard.
ProtoMessage hyper_parameters_summary(const Settings& settings) {
  ProtoMessage session_start;
  for (const auto& [key, value] : settings.flatten()) {
    ProtoMessage typed;  // a google.protobuf.Value
    if (value.is<double>() || value.is<int64_t>()) {
      typed.real(
          2, value.is<double>() ? value.as<double>() : static_cast<double>(value.as<int64_t>()));
    } else {
      typed.text(3, display_text(value));
    }
    session_start.message(1, ProtoMessage().text(1, key).message(2, typed));
  }
  const ProtoMessage plugin_data =
      ProtoMessage().text(1, "hparams").message(2, ProtoMessage().message(3, session_start));
  return ProtoMessage().message(1, ProtoMessage()
                                       .text(1, "_hparams_/session_start_info")
                                       .message(9, ProtoMessage().message(1, plugin_data)));
}

}  // namespace

std::string tensorboard_events(const Settings& settings, const std::vector<HistoryPoint>& points,
                               double time) {
  // An Event has 1: wall_time, 2: step, 3: file_version and 5: summary.
  const auto event = [&] { return ProtoMessage().real(1, time); };
  std::string file = tf_record(event().text(3, "brain.Event:2")) +
                     tf_record(event().message(5, hyper_parameters_summary(settings)));
  for (const HistoryPoint& point : points) {
    ProtoMessage summary;
    for (const auto& [name, value] : point.metrics) {
      summary.message(1, ProtoMessage().text(1, name).real(2, static_cast<float>(value)));
    }
    file += tf_record(event().whole(2, static_cast<uint64_t>(point.step)).message(5, summary));
  }
  return file;
}

}  // namespace packrun::results
