#include "formats/csv/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "formats/csv/rows.h"

namespace packrun::formats::csv {
namespace {

using namespace std::string_view_literals;
using Spellings = std::span<const std::string_view>;

constexpr std::array kMinusSigns{"-"sv, "\u2212"sv, "\u2013"sv};
constexpr std::array kCurrencySigns{"$"sv, "\u20AC"sv, "\u00A3"sv, "\u00A5"sv, "\u20B9"sv};
constexpr std::array kGroupMarks{","sv,      "."sv,      " "sv,      "'"sv,
                                 "\u2019"sv, "\u00A0"sv, "\u202F"sv, "\u2009"sv};
// Spreadsheets write these in the language of their menus.
constexpr std::array kTrue{"true"sv, "wahr"sv, "vrai"sv, "verdadero"sv, "verdadeiro"sv, "vero"sv};
constexpr std::array kFalse{"false"sv, "falsch"sv, "faux"sv, "falso"sv};
constexpr std::array kMissing{"na"sv,      "n/a"sv,     "#n/a"sv,  "<na>"sv, "nan"sv,
                              "-nan"sv,    "null"sv,    "none"sv,  "?"sv,    "-"sv,
                              "#div/0!"sv, "#value!"sv, "#ref!"sv, "#num!"sv};
constexpr std::array kInfinite{"inf"sv, "-inf"sv, "infinity"sv, "-infinity"sv};
constexpr std::array kMissingInPandas{""sv,         "#N/A"sv, "#N/A N/A"sv, "#NA"sv,    "-1.#IND"sv,
                                      "-1.#QNAN"sv, "-NaN"sv, "-nan"sv,     "1.#IND"sv, "1.#QNAN"sv,
                                      "<NA>"sv,     "N/A"sv,  "NA"sv,       "NULL"sv,   "NaN"sv,
                                      "None"sv,     "n/a"sv,  "nan"sv,      "null"sv};

bool is_one_of(Spellings spellings, std::string_view text) {
  return std::ranges::find(spellings, text) != spellings.end();
}

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

/// Removes any one of `spellings` from the start of `text`, and returns it.
std::string_view take_prefix(std::string_view& text, Spellings spellings) {
  for (const std::string_view spelling : spellings) {
    if (text.starts_with(spelling)) {
      text.remove_prefix(spelling.size());
      return spelling;
    }
  }
  return {};
}

bool take_suffix(std::string_view& text, Spellings spellings) {
  for (const std::string_view spelling : spellings) {
    if (text.ends_with(spelling)) {
      text = trim(text.substr(0, text.size() - spelling.size()));
      return true;
    }
  }
  return false;
}

std::optional<double> plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    return std::nullopt;
  }
  return value;
}

/// Moves the digits at the start of `text` to `plain`, and counts them.
size_t take_digits(std::string_view& text, std::string& plain) {
  const auto count = static_cast<size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
  plain += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

/// Rewrites a number that has no sign as C does. Empty if its groups of digits are not thousands.
std::string plain_text(std::string_view text, char decimal) {
  std::string plain;
  size_t digits = take_digits(text, plain);
  std::string_view first_mark;
  while (!text.starts_with(decimal)) {
    const std::string_view mark = take_prefix(text, kGroupMarks);
    if (mark.empty()) {
      break;
    }
    // Groups of two are India's, as in 12,34,567.
    const bool fits = first_mark.empty()
                          ? digits >= 1 && digits <= 3 && plain.front() != '0'
                          : mark == first_mark && (digits == 3 || (digits == 2 && mark == ","));
    if (!fits) {
      return {};
    }
    first_mark = mark;
    digits = take_digits(text, plain);
  }
  if (plain.empty() && !text.starts_with(decimal)) {
    return {};
  }
  if (!first_mark.empty() && (digits != 3 || text.find_first_of("eE") != std::string_view::npos)) {
    return {};
  }
  if (text.starts_with(decimal)) {
    plain += '.';
    text.remove_prefix(1);
  }
  return plain.append(text);
}

/// A cell taken apart into its digits and what is written around them.
struct Decorated {
  std::string_view digits;
  bool negative = false;
  bool percent = false;
};

Decorated undecorate(std::string_view text) {
  const bool bracketed = text.starts_with('(') && text.ends_with(')');
  if (bracketed) {
    text = trim(text.substr(1, text.size() - 2));
  }
  bool negative =
      bracketed || !take_prefix(text, kMinusSigns).empty() || take_suffix(text, kMinusSigns);
  if (!negative && text.starts_with('+')) {
    text.remove_prefix(1);
  }
  if (!take_prefix(text, kCurrencySigns).empty()) {
    text = trim(text);
    negative = negative || !take_prefix(text, kMinusSigns).empty();
    return {text, negative};
  }
  const bool percent = !take_suffix(text, kCurrencySigns) && take_suffix(text, std::array{"%"sv});
  return {text, negative, percent};
}

std::optional<double> value_of(const Decorated& number, char decimal) {
  std::string plain = plain_text(number.digits, decimal);
  if (number.percent) {
    plain += "e-2";  // dividing by 100 would round twice
  }
  const std::optional<double> value = plain_number(plain);
  return value && number.negative ? -*value : value;
}

}  // namespace

Readings read_number(std::string_view cell) {
  // Most cells of most files end here. Only three digits after a point can be thousands.
  const bool may_be_grouped = cell.size() > 4 && cell[cell.size() - 4] == '.';
  if (const auto value = may_be_grouped ? std::nullopt : plain_number(cell)) {
    return {value, cell.find('.') == std::string_view::npos ? value : std::nullopt};
  }
  if (std::ranges::none_of(cell, is_digit)) {
    const std::string word = folded(cell);
    if (is_one_of(kTrue, word)) {
      return {1, 1};
    }
    return is_one_of(kFalse, word) ? Readings{0, 0} : Readings{};
  }
  const Decorated number = undecorate(cell);
  return {value_of(number, '.'), value_of(number, ',')};
}

bool marks_missing_value(std::string_view cell) {
  return is_missing_number(cell) || is_one_of(kInfinite, folded(cell));
}

bool is_missing_number(std::string_view cell) {
  return is_missing_text(cell) || is_one_of(kMissing, folded(cell));
}

bool is_missing_text(std::string_view cell) {
  return is_one_of(kMissingInPandas, cell);
}

std::string category_of(std::string_view cell) {
  if (cell.find_first_of(".,") != std::string_view::npos &&
      cell.find_first_not_of("0123456789.,+-eE") == std::string_view::npos) {
    const auto [with_point, with_comma] = read_number(cell);
    const double value = with_point.value_or(with_comma.value_or(0));
    if (with_point.has_value() != with_comma.has_value() && value == std::floor(value) &&
        std::abs(value) < 0x1p53) {
      return std::to_string(static_cast<int64_t>(value));
    }
  }
  return std::string(cell);
}

}  // namespace packrun::formats::csv
