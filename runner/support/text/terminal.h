// What the terminal behind a file descriptor can show.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace packrun {

/// The width to fit: COLUMNS if that is set, else the terminal's, else none.
std::optional<size_t> terminal_width(int descriptor);

/// The height of a terminal on which text can be drawn over; none for anything else.
std::optional<size_t> redrawable_rows(int descriptor);

enum class Style { plain = 0, bold = 1, dim = 2, red = 31, green = 32, yellow = 33 };

/// Styles text, or leaves it as it is.
class Painter {
 public:
  /// Leaves all text as it is.
  Painter() = default;
  /// Styles for a terminal, unless NO_COLOR is set or TERM is "dumb".
  explicit Painter(int descriptor);

  std::string operator()(Style style, std::string_view text) const;

 private:
  bool is_on_ = false;
};

}  // namespace packrun
