#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "runner/job/value.h"

namespace packrun::results {

struct JsonList {
  std::string json;

  bool operator==(const JsonList&) const = default;
};

/// One value of a table. std::monostate is a missing one.
using Cell = std::variant<std::monostate, bool, int64_t, double, std::string, JsonList>;

inline bool is_missing(const Cell& cell) {
  return std::holds_alternative<std::monostate>(cell);
}

Cell cell_of(const Value& value);

/// The value of a real, an integer or a boolean.
std::optional<double> number_in(const Cell& cell);

/// Every digit of a number, and text without quotes. Empty for a missing value.
std::string cell_text(const Cell& cell);

/// Text or a list, without a copy. Empty for anything else.
std::string_view text_in(const Cell& cell);

/// Undoes cell_text: text that spells a number, a boolean or a list becomes one.
Cell parse_cell(const std::string& text);

/// Always valid JSON: a missing or infinite value is null.
std::string cell_json(const Cell& cell);

/// Numbers by value, then text and lists in natural order, then missing values.
bool cell_less(const Cell& left, const Cell& right);

}  // namespace packrun::results
