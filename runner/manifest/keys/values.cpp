#include "runner/manifest/keys/values.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <utility>

#include "runner/manifest/keys/command_keys.h"
#include "runner/manifest/keys/parameter_groups.h"
#include "runner/manifest/keys/python_values.h"
#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/units.h"

namespace packrun::manifest {
namespace {

constexpr std::string_view kNumerals = "0123456789._";
constexpr double kMinute = 60;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

/// Each as a pattern of its spellings, with its seconds.
constexpr auto kUnits = std::to_array<std::pair<const char*, double>>({
    {"ms", 1e-3},
    {"@(s|sec?(ond)?(s))", 1},
    {"@(m|min?(ute)?(s))", kMinute},
    {"@(h|h?(ou)r?(s))", kHour},
    {"@(d|day?(s))", kDay},
});

/// Removes the text before `end` from `rest`, and the spaces around it.
std::string_view take(std::string_view& rest, size_t end) {
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(std::min(rest.find_first_not_of(' ', taken.size()), rest.size()));
  return taken.substr(0, taken.find_last_not_of(' ') + 1);
}

std::optional<double> take_number(std::string_view& rest) {
  return parse_real(take(rest, rest.find_first_not_of(kNumerals)));
}

std::optional<double> parse_clock(std::string_view rest) {
  double seconds = 0;
  for (const auto& [ending, unit] : {std::pair{"-", kDay}, {":", kHour}, {":", kMinute}, {"", 1}}) {
    if (unit == kDay && rest.find('-') == std::string_view::npos) {
      continue;
    }
    const std::optional<double> count = take_number(rest);
    if (!count || take(rest, 1) != ending) {
      return std::nullopt;
    }
    seconds += *count * unit;
  }
  return seconds;
}

std::optional<double> parse_units(std::string_view rest) {
  double seconds = 0;
  do {
    const std::optional<double> count = take_number(rest);
    const std::string word(take(rest, rest.find_first_of(kNumerals)));
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& each) {
      return ::fnmatch(each.first, word.c_str(), FNM_EXTMATCH) == 0;
    });
    if (!count || unit == kUnits.end()) {
      return std::nullopt;
    }
    seconds += *count * unit->second;
  } while (!rest.empty());
  return seconds;
}

/// The seconds in such as "90s", "1h 30m", "2.5 hours", "04:00:00", "1-12:00:00" or "90". "4:00"
/// is nothing, since it is minutes to Slurm and hours to most people.
std::optional<double> parse_duration(std::string_view text) {
  if (const std::optional<double> seconds = parse_real(text)) {
    return seconds;
  }
  return text.find(':') != std::string_view::npos ? parse_clock(text)
                                                  : parse_units(lower_case(text));
}

// Above this a double no longer holds every whole number.
constexpr double kLargestExact = 9007199254740991.0;

bool is_digit(char character) {
  return std::isdigit(static_cast<unsigned char>(character)) != 0;
}

template <typename T>
std::optional<T> parse_number(std::string_view text) {
  constexpr std::string_view kTypesetMinus = "\u2212";
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool precedes_digit = i + 1 < text.size() && is_digit(text[i + 1]);
    const bool is_separator = text[i] == '_' && i > 0 && is_digit(text[i - 1]) && precedes_digit;
    const bool is_plus = i == 0 && text[i] == '+' && !text.starts_with("+-");
    if (text.substr(i).starts_with(kTypesetMinus)) {
      digits += '-';
      i += kTypesetMinus.size() - 1;
    } else if (!is_separator && !is_plus) {
      digits += text[i];
    }
  }
  T number{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  if (error != std::errc() || stop != end || !std::isfinite(number)) {
    return std::nullopt;
  }
  return number;
}

template <typename T>
Value within_bounds(std::optional<T> number, const JobKey& key) {
  if (!number) {
    return {};
  }
  const auto real = static_cast<double>(*number);
  const Parameter& parameter = key.parameter;
  const bool fits = (key.excludes_minimum ? real > parameter.minimum : real >= parameter.minimum) &&
                    (key.excludes_maximum ? real < parameter.maximum : real <= parameter.maximum);
  return fits ? Value{*number} : Value{};
}

Value parse_interval(std::string_view written, const JobKey& key) {
  std::string text = lower_case(written);
  text.resize(text.size() - (text.ends_with('s') ? 1 : 0));
  for (const std::string_view unit : {"step", "epoch"}) {
    if (text.ends_with(unit)) {
      text.resize(text.size() - unit.size());
      text.resize(text.find_last_not_of(' ') + 1);
      const Value count = within_bounds(parse_integer(text), key);
      return count.is_none() ? count : Value{interval_text(count.as<int64_t>(), unit == "step")};
    }
  }
  return within_bounds(parse_integer(written), key);
}

/// So that 1.10 and 007 stay as they were written.
Value parse_label(const std::string& text) {
  const std::optional<int64_t> whole = parse_integer(text);
  const std::optional<double> real = parse_real(text);
  const Value typed = whole ? Value{*whole} : real ? Value{*real} : Value{text == "true"};
  return canonical_json(typed) == text ? typed : Value{text};
}

// None if the text does not fit the key.
Value parse_scalar(const std::string& text, const JobKey& key) {
  if (key.syntax == Syntax::interval) {
    return parse_interval(text, key);
  }
  if (key.syntax == Syntax::duration) {
    return within_bounds(parse_duration(text), key);
  }
  if (key.syntax == Syntax::or_auto && text == "auto") {
    return {text};
  }
  const Names& choices = key.parameter.choices;
  switch (key.parameter.type) {
    case ValueType::boolean: {
      const auto flag = parse_boolean(text);
      return flag ? Value{*flag} : Value{};
    }
    case ValueType::integer:
      return within_bounds(parse_integer(text), key);
    case ValueType::real:
      return within_bounds(parse_number<double>(text), key);
    default:
      return choices.empty() || std::ranges::count(choices, text) > 0 ? Value{text} : Value{};
  }
}

std::string describe_bounds(const JobKey& key) {
  const Parameter& parameter = key.parameter;
  Names bounds;
  if (std::isfinite(parameter.minimum)) {
    bounds.push_back(
        fmt::format("{} {}", key.excludes_minimum ? "above" : "at least", parameter.minimum));
  }
  if (std::isfinite(parameter.maximum)) {
    bounds.push_back(
        fmt::format("{} {}", key.excludes_maximum ? "below" : "at most", parameter.maximum));
  }
  return bounds.empty() ? "" : " (" + listed(bounds, "and") + ")";
}

std::string describe_item(const JobKey& key) {
  if (key.syntax == Syntax::interval) {
    return "a count such as '10 steps' or '2 epochs'" + describe_bounds(key);
  }
  if (key.syntax == Syntax::duration) {
    return "a duration such as 90s, 30m, 2h or 04:00:00" + describe_bounds(key);
  }
  switch (key.parameter.type) {
    case ValueType::boolean:
      return "true or false";
    case ValueType::integer:
      return "a whole number" + describe_bounds(key) +
             (key.syntax == Syntax::or_auto ? " or auto" : "");
    case ValueType::real:
      return "a finite number" + describe_bounds(key);
    case ValueType::path:
      return "a path";
    default:
      return key.parameter.choices.empty() ? "text" : listed(key.parameter.choices, "or");
  }
}

constexpr std::array<std::pair<const char*, const char*>, 3> kPythonExamples{{
    {"loss", R"(loss: {python: "torch.nn:NLLLoss"})"},
    {"optimizer.name", R"(optimizer: {python: "torch.optim:RMSprop"})"},
    {"schedule.name", R"(schedule: {python: "torch.optim.lr_scheduler:ConstantLR"})"},
}};

std::string advice_on(const Node& node, const JobKey& key) {
  const Parameter& parameter = key.parameter;
  if (node.kind == Kind::list) {
    return "to try each of several values, list them under sweep.grid";
  }
  if (node.text.find(',') != std::string::npos) {
    return parameter.is_list ? "a list is written [A, B]"
                             : "a number has no commas: write 0.5, or 20_000";
  }
  if (node.text.find("${") != std::string::npos) {
    return "variables are expanded only in paths; pass " + parameter.name +
           "=VALUE on the command line";
  }
  if (parameter.type == ValueType::boolean) {
    return suggest(node.text, {"true", "false"});
  }
  for (const auto& [name, example] : kPythonExamples) {
    if (parameter.name == name) {
      return suggest(node.text, parameter.choices,
                     std::string("for any other, name it in Python, as in ") + example);
    }
  }
  return suggest(node.text, key.syntax == Syntax::or_auto ? Names{"auto"} : parameter.choices,
                 parameter.help.empty() ? "" : parameter.name + ": " + parameter.help);
}

Value read_item(const Node& node, const JobKey& key, const PathResolver& paths) {
  const std::string& name = key.parameter.name;
  if (lower_case(node.text) == "none" && is_optional(key.parameter) &&
      key.parameter.type != ValueType::text) {
    throw wrong_value(node, name, describe(key), "to leave it unset, write null");
  }
  if (node.kind == Kind::scalar && node.text.find('\0') == std::string::npos) {
    if (key.syntax == Syntax::label && !node.is_quoted) {
      return parse_label(node.text);
    }
    if (key.parameter.type != ValueType::path) {
      if (Value value = parse_scalar(node.text, key); !value.is_none()) {
        return value;
      }
    } else if (!node.text.empty()) {
      return {paths.existing(node, name)};
    }
  }
  throw wrong_value(node, name, describe(key), advice_on(node, key));
}

}  // namespace

std::optional<double> parse_seconds(std::string_view text) {
  return parse_duration(text);
}

Value read_value(const Node& node, const JobKey& key, const PathResolver& paths) {
  const Parameter& parameter = key.parameter;
  if (key.syntax == Syntax::command || key.syntax == Syntax::param) {
    return key.syntax == Syntax::command ? read_command(node) : read_param(node, parameter.name);
  }
  if (key.syntax == Syntax::python) {
    return read_python_value(node, parameter.name, paths);
  }
  if (node.kind == Kind::null && is_optional(parameter)) {
    return {};
  }
  if (key.syntax == Syntax::groups) {
    return read_parameter_groups(node, paths);
  }
  if (key.syntax == Syntax::or_balanced && node.text == "balanced") {
    return {node.text};
  }
  if (!parameter.is_list) {
    return read_item(node, key, paths);
  }
  Value::List items;
  if (node.kind != Kind::list) {
    items.push_back(read_item(node, key, paths));
  }
  for (const NodePtr& item : node.items) {
    items.push_back(read_item(*item, key, paths));
  }
  return {std::move(items)};
}

const std::string& read_text(const Node& node, std::string_view key) {
  if (node.kind != Kind::scalar || node.text.empty() || node.text.find('\0') != std::string::npos) {
    throw wrong_value(node, key, "text", node.kind == Kind::null ? "put it in quotes" : "");
  }
  return node.text;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const auto exact = parse_number<int64_t>(text)) {
    return exact;
  }
  const auto real = parse_number<double>(text);
  if (!real || *real != std::trunc(*real) || std::abs(*real) > kLargestExact) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*real);
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on") {
    return true;
  }
  if (word == "false" || word == "no" || word == "off") {
    return false;
  }
  return std::nullopt;
}

std::optional<double> parse_real(std::string_view text) {
  return parse_number<double>(text);
}

std::string interval_text(int64_t count, bool in_steps) {
  return counted(count, in_steps ? "step" : "epoch");
}

std::string describe(const JobKey& key) {
  if (key.syntax == Syntax::command || key.syntax == Syntax::param) {
    return key.syntax == Syntax::command ? "a list of words, or one text"
                                         : "a number, text or a list";
  }
  if (key.syntax == Syntax::groups) {
    return kGroupsForm;
  }
  return (key.parameter.is_list ? "a list with each item " : "") + describe_item(key) +
         (key.syntax == Syntax::or_balanced ? ", or balanced" : "");
}

}  // namespace packrun::manifest
