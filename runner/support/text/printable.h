// Showing users' text on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace packrun {

/// One line of valid UTF-8, in which characters that would control a terminal or reorder the text
/// are spelled out, such as \n and \x1b.
std::string printable(std::string_view text);

/// Each line printable, and ended by a line feed.
std::string printable_lines(std::string_view text);

/// How many terminal columns printable text takes.
size_t display_width(std::string_view text);

/// Printable text that goes on from column `indent`, broken at spaces into lines that start there
/// and end by column `width`, as far as its words allow. Each line ends with a newline.
std::string wrapped(std::string_view text, size_t indent, size_t width);

/// Printable lines of about 100 columns, of which the first starts with `lead` and the rest line up
/// with it.
std::string paragraph(std::string_view lead, std::string_view text);

}  // namespace packrun
