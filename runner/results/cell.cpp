#include "runner/results/cell.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "runner/support/text/spelling.h"

namespace packrun::results {
namespace {

struct ToCell {
  Cell operator()(const auto& scalar) const { return scalar; }
  Cell operator()(const Path& path) const { return path.written; }
  Cell operator()(const JsonText& text) const { return text.json == "null" ? Cell() : text.json; }
  Cell operator()(const Value::List& list) const { return JsonList{canonical_json({list})}; }
};

struct ToText {
  template <typename Scalar>
  std::string operator()(const Scalar& scalar) const {
    return display_text({scalar});
  }
  std::string operator()(std::monostate /*missing*/) const { return ""; }
  std::string operator()(const JsonList& list) const { return list.json; }
};

/// Unlike a double, a long double holds every 64-bit integer.
std::optional<long double> exact_number_in(const Cell& cell) {
  if (const auto* integer = std::get_if<int64_t>(&cell)) {
    return static_cast<long double>(*integer);
  }
  return number_in(cell);
}

}  // namespace

Cell cell_of(const Value& value) {
  return std::visit(ToCell{}, value.data);
}

std::optional<double> number_in(const Cell& cell) {
  if (const auto* real = std::get_if<double>(&cell)) {
    return *real;
  }
  if (const auto* integer = std::get_if<int64_t>(&cell)) {
    return static_cast<double>(*integer);
  }
  if (const auto* boolean = std::get_if<bool>(&cell)) {
    return *boolean ? 1 : 0;
  }
  return std::nullopt;
}

std::string cell_text(const Cell& cell) {
  return std::visit(ToText{}, cell);
}

std::string_view text_in(const Cell& cell) {
  if (const auto* list = std::get_if<JsonList>(&cell)) {
    return list->json;
  }
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? std::string_view(*text) : "";
}

Cell parse_cell(const std::string& text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_array()) {
    return JsonList{text};
  }
  if (json.is_boolean()) {
    return json.get<bool>();
  }
  if (json.is_number_float()) {
    return json.get<double>();
  }
  const bool too_large =
      json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (json.is_number_integer() && !too_large) {
    return json.get<int64_t>();
  }
  return text;
}

std::string cell_json(const Cell& cell) {
  const auto* real = std::get_if<double>(&cell);
  if (is_missing(cell) || (real != nullptr && !std::isfinite(*real))) {
    return "null";
  }
  std::string text = cell_text(cell);
  if (real != nullptr && text.find_first_of(".e") == std::string::npos) {
    return text + ".0";
  }
  const bool is_list = std::holds_alternative<JsonList>(cell) && nlohmann::json::accept(text);
  return is_list || number_in(cell) ? text : canonical_json({text});
}

bool cell_less(const Cell& left, const Cell& right) {
  if (is_missing(left) || is_missing(right)) {
    return !is_missing(left);
  }
  const auto left_number = exact_number_in(left);
  const auto right_number = exact_number_in(right);
  if (left_number && right_number) {
    return *left_number < *right_number;
  }
  if (left_number || right_number) {
    return left_number.has_value();
  }
  return natural_less(text_in(left), text_in(right));
}

}  // namespace packrun::results
