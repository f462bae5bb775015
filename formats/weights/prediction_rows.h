// Each prediction's row in its source, as a file of predictions keeps them beside the outputs.
#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace packrun::formats {

/// The steps from row to row, starting at -1, with a count for one that repeats: "1*3 2" stands for
/// 0, 1, 2, 4.
inline std::string text_of_rows(std::span<const int64_t> rows) {
  std::string text;
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    const int64_t step = rows[first] - (first > 0 ? rows[first - 1] : -1);
    while (end < rows.size() && rows[end] - rows[end - 1] == step) {
      ++end;
    }
    text += (first > 0 ? " " : "") + std::to_string(step) +
            (end - first > 1 ? "*" + std::to_string(end - first) : "");
  }
  return text;
}

inline std::vector<int64_t> parse_rows(const std::string& text) {
  std::vector<int64_t> rows;
  std::istringstream stream(text);
  for (int64_t step = 0; stream >> step;) {
    int64_t count = 1;
    if (stream.get() == '*') {
      stream >> count;
    }
    for (; count > 0; --count) {
      rows.push_back((rows.empty() ? -1 : rows.back()) + step);
    }
  }
  return rows;
}

}  // namespace packrun::formats
