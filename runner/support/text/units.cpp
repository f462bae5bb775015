#include "runner/support/text/units.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "runner/support/text/printable.h"

namespace packrun {
namespace {

constexpr size_t kLineColumns = 100;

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

std::string table_text(std::string_view alignment, const std::vector<Row>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), display_width(printable(row[column])));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      std::string cell = printable(row[column]);
      const size_t padding = widths[column] - display_width(cell);
      line += "  " + cell.insert(alignment[column] == '>' ? 0 : cell.size(), padding, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string paragraph(std::string_view lead, std::string_view text) {
  std::string lines(lead);
  size_t used = 0;
  std::istringstream words(printable(text));
  for (std::string word; words >> word; used += display_width(word)) {
    if (used > 0 && lead.size() + used + 1 + display_width(word) > kLineColumns) {
      lines += '\n' + std::string(lead.size(), ' ');
      used = 0;
    } else if (used > 0) {
      lines += ' ';
      ++used;
    }
    lines += word;
  }
  return lines + '\n';
}

}  // namespace packrun
