#include "runner/results/query/filter.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runner/support/errors.h"

namespace packrun::results {
namespace {

constexpr std::string_view kOperatorMarks = "=!<>";
constexpr std::string_view kQuotes = "'\"";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool is_quoted(std::string_view text) {
  return text.size() > 1 && text.front() == text.back() &&
         kQuotes.find(text.front()) != std::string_view::npos;
}

template <typename Number>
std::optional<Number> read_whole(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

/// Missing unless the text is a number or a boolean.
Cell number_from(std::string_view text) {
  if (text == "true" || text == "True" || text == "false" || text == "False") {
    return text.size() == 4;
  }
  if (const auto integer = read_whole<int64_t>(text)) {
    return *integer;
  }
  const auto real = read_whole<double>(text);
  return real && !std::isnan(*real) ? Cell{*real} : Cell{};
}

/// One spelling for the ways to write a list: `[1e-1, relu]` and `[0.1,"relu"]` give the same.
std::string plain_list(std::string_view text) {
  text = is_quoted(text) ? text.substr(1, text.size() - 2) : text;
  if (!text.starts_with('[') || !text.ends_with(']')) {
    const Cell number = number_from(text);
    return is_missing(number) ? std::string(text) : cell_text(number);
  }
  std::string items = "[";
  for (const std::string& item : split_list(text.substr(1, text.size() - 2))) {
    items += plain_list(item) + ',';
  }
  return items + ']';
}

/// What a cell is compared with.
class Operand {
 public:
  explicit Operand(std::string_view written)
      : text_(is_quoted(written) ? written.substr(1, written.size() - 2) : written),
        number_(number_from(text_)),
        list_(plain_list(text_)) {
    if (!is_quoted(written) && text_.find('*') != std::string::npos) {
      for (const char character : text_) {
        pattern_ += character == '*' ? "*" : std::string{'\\', character};
      }
    }
  }

  const std::string& text() const { return text_; }
  bool is_number() const { return !is_missing(number_); }

  bool equals(const Cell& cell) const {
    if (is_missing(cell)) {
      return text_.empty();
    }
    if (!pattern_.empty()) {
      return ::fnmatch(pattern_.c_str(), cell_text(cell).c_str(), 0) == 0;
    }
    return std::holds_alternative<JsonList>(cell) ? plain_list(text_in(cell)) == list_
                                                  : order_of(cell) == 0;
  }

  /// Negative if the cell comes first. None if a number meets something else.
  std::optional<int> order_of(const Cell& cell) const {
    const bool holds_number = number_in(cell).has_value();
    if (is_missing(cell) || (holds_number && !is_number())) {
      return std::nullopt;
    }
    const Cell& other = holds_number ? number_ : text_cell_;
    return static_cast<int>(cell_less(other, cell)) - static_cast<int>(cell_less(cell, other));
  }

 private:
  std::string text_;
  Cell text_cell_ = text_;
  Cell number_;
  std::string list_;
  std::string pattern_;
};

struct Condition {
  const Column* column;
  std::string comparison;
  std::vector<Operand> operands;

  bool is_equality() const { return comparison == "=" || comparison == "==" || comparison == "!="; }

  bool holds_for(const Cell& cell) const {
    if (is_equality()) {
      const auto equals = [&](const Operand& operand) { return operand.equals(cell); };
      return std::ranges::any_of(operands, equals) != (comparison == "!=");
    }
    // In a column of 32, 64 and "auto", the word is neither more nor less than a number.
    if (column->kind() == Kind::mixed && operands.front().is_number() && !number_in(cell)) {
      return false;
    }
    const std::optional<int> order = operands.front().order_of(cell);
    return order &&
           (*order == 0 ? comparison.ends_with('=') : (*order < 0) == (comparison[0] == '<'));
  }

  void add_operand(std::string_view written) {
    const Operand& operand = operands.emplace_back(written);
    if (!is_equality() && (operands.size() > 1 || operand.text().empty())) {
      throw SetupError(fmt::format("'{}{}' takes one value", column->name(), comparison));
    }
    if (column->is_numeric() && column->has_values() && !operand.is_number() &&
        !operand.text().empty()) {
      throw SetupError(fmt::format(
          "'{}' holds {}, and cannot be compared with '{}'", column->name(),
          column->kind() == Kind::boolean ? "true or false" : "numbers", operand.text()));
    }
  }
};

std::vector<Condition> parse_conditions(const Table& table, const std::string& text) {
  std::vector<Condition> conditions;
  for (const std::string_view part : split_list(text)) {
    const size_t start = is_quoted(part) ? part.npos : part.find_first_of(kOperatorMarks);
    if (start == part.npos && !conditions.empty()) {
      conditions.back().add_operand(part);
      continue;
    }
    const std::string_view rest = part.substr(std::min(start, part.size()));
    const std::string_view comparison = rest.substr(0, rest.find_first_not_of(kOperatorMarks));
    const auto known = {"=", "==", "!=", "<", "<=", ">", ">="};
    const std::string_view value = trimmed(rest.substr(comparison.size()));
    // Taken for text, "name=a and seed=1" would quietly match nothing.
    const bool is_joined = !is_quoted(value) && value.find(' ') != value.npos &&
                           value.find_first_of(kOperatorMarks) != value.npos;
    if (start == 0 || is_joined || std::ranges::count(known, comparison) == 0) {
      throw SetupError(fmt::format(
          "'{}' is not a condition such as state=done or 'val_loss<0.5'. The comparisons are "
          "=, !=, <, <=, > and >=, and a comma joins conditions",
          part));
    }
    conditions.push_back({&table.at(trimmed(part.substr(0, start))), std::string(comparison)});
    conditions.back().add_operand(value);
  }
  return conditions;
}

}  // namespace

std::vector<size_t> matching_rows(const Table& table, const std::vector<std::string>& conditions) {
  std::vector<size_t> rows = table.row_indices();
  for (const std::string& text : conditions) {
    for (const Condition& condition : parse_conditions(table, text)) {
      std::erase_if(rows,
                    [&](size_t row) { return !condition.holds_for((*condition.column)[row]); });
    }
  }
  return rows;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    depth += static_cast<int>(character == '[') - static_cast<int>(character == ']');
    if (kQuotes.find(character) != std::string_view::npos) {
      const size_t closing = text.find(character, at + 1);
      at = closing != std::string_view::npos ? closing : at;
    } else if (character == ',' && depth <= 0) {
      parts.emplace_back(trimmed(text.substr(start, at - start)));
      start = at + 1;
    }
  }
  parts.emplace_back(trimmed(text.substr(start)));
  return parts;
}

}  // namespace packrun::results
