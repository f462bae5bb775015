#include "runner/support/text/units.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdint>

namespace packrun {
namespace {

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value >= 99.95 ? 0 : (value >= 9.995 ? 1 : 2));
}

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 1e-3) {
    return seconds == 0 ? "0 us" : three_digits(seconds * 1e6) + " us";
  }
  return seconds < 1 ? three_digits(seconds * 1e3) + " ms" : three_digits(seconds) + " s";
}

std::string bytes_text(double bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes >= 1024) {
      bytes /= 1024;
      unit = larger;
    }
  }
  return fmt::format("{:.{}f} {}", bytes, bytes >= 10 || bytes == std::floor(bytes) ? 0 : 1, unit);
}

std::string percent_text(double share) {
  return fmt::format("{:.{}f}%", 100 * share, share > 0 && share < 0.0995 ? 1 : 0);
}

std::string gain_text(double gain) {
  return std::isnan(gain) ? "-" : fmt::format("{:.2f}x", gain);
}

std::string rate_text(double rate) {
  if (rate < 100) {
    return fmt::format("{:.1f}", rate);
  }
  std::string digits = fmt::format("{:.0f}", rate);
  for (size_t end = digits.size(); end > 3; end -= 3) {
    digits.insert(end - 3, 1, ',');
  }
  return digits;
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 60) {
    return fmt::format("{:.1f} s", seconds);
  }
  return whole < 3600 ? fmt::format("{} min {:02} s", whole / 60, whole % 60)
                      : fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

}  // namespace packrun
