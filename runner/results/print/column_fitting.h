// Columns of text on their way to a terminal or to Markdown.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runner/results/display_table.h"

namespace packrun::results {

struct TextColumn {
  std::string name;      ///< the column's
  std::string overline;  ///< the first part of a heading that was broken in two
  std::string heading;
  std::vector<std::string> cells;
  bool is_numeric = false;
  size_t width = 0;
};

std::vector<TextColumn> text_columns(const DisplayTable& shown,
                                     std::string (*escape)(std::string_view));

/// Makes the columns fit `width` side by side, as far as that is possible without cutting numbers.
/// Returns the names of those that it removed.
std::vector<std::string> fit(std::vector<TextColumn>& columns, size_t width,
                             const std::vector<std::string>& expendable);

}  // namespace packrun::results
