#include "runner/support/text/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <charconv>

#include "runner/support/environment.h"

namespace packrun {

std::optional<size_t> terminal_width(int descriptor) {
  const std::string stated = text_variable("COLUMNS");
  size_t columns = 0;
  std::from_chars(stated.data(), stated.data() + stated.size(), columns);
  if (columns == 0 && ::isatty(descriptor) == 0) {
    return std::nullopt;
  }
  if (winsize size{}; columns == 0 && ::ioctl(descriptor, TIOCGWINSZ, &size) == 0) {
    columns = size.ws_col;
  }
  constexpr size_t kUsualWidth = 80;
  return columns > 0 ? columns : kUsualWidth;
}

std::optional<size_t> redrawable_rows(int descriptor) {
  if (::isatty(descriptor) == 0 || text_variable("TERM") == "dumb") {
    return std::nullopt;
  }
  constexpr size_t kUsualHeight = 24;
  winsize size{};
  return ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row
                                                                        : kUsualHeight;
}

Painter::Painter(int descriptor)
    : is_on_(::isatty(descriptor) != 0 && text_variable("NO_COLOR").empty() &&
             text_variable("TERM") != "dumb") {}

std::string Painter::operator()(Style style, std::string_view text) const {
  if (!is_on_ || style == Style::plain) {
    return std::string(text);
  }
  return "\x1b[" + std::to_string(static_cast<int>(style)) + 'm' + std::string(text) + "\x1b[0m";
}

}  // namespace packrun
