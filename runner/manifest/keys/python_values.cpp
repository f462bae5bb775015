#include "runner/manifest/keys/python_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <ranges>

#include "runner/job/python_call.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

constexpr std::string_view kLiteralArguments = "_kwargs_";

bool is_dotted_name(std::string_view text) {
  const auto is_letter = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte == '.' || byte == '-' || byte >= 0x80;
  };
  return !text.empty() && !text.starts_with('.') && !text.ends_with('.') &&
         text.find("..") == std::string_view::npos && std::ranges::all_of(text, is_letter);
}

std::string advice_on_object_name(const Node& node) {
  std::string text = node.text;
  if (node.kind == Kind::list) {
    return "to try each, list them under sweep.grid";
  }
  if (const size_t suffix = text.find(".py:"); suffix != std::string::npos) {
    text.erase(suffix, 3);
  } else if (const size_t dot = text.rfind('.'); text.find(':') == std::string::npos &&
                                                 dot != std::string::npos &&
                                                 !text.ends_with(".py")) {
    text[dot] = ':';
  }
  std::ranges::replace(text, '/', '.');
  const size_t colon = text.find(':');
  return colon != std::string::npos && is_dotted_name(text.substr(0, colon)) &&
                 is_dotted_name(text.substr(colon + 1))
             ? did_you_mean(text)
             : "\"net:Net\" is Net in net.py; an argument that is called python goes under "
               "'_kwargs_'";
}

Value read_object_name(const Node& node, const std::string& key) {
  const std::string_view text = node.text;
  const size_t colon = text.find(':');
  if (node.kind != Kind::scalar || colon == std::string_view::npos ||
      !is_dotted_name(text.substr(0, colon)) || !is_dotted_name(text.substr(colon + 1)) ||
      text.substr(0, colon).ends_with(".py")) {
    throw wrong_value(node, key, "\"MODULE:NAME\"", advice_on_object_name(node));
  }
  return {node.text};
}

std::optional<int64_t> parse_digits(const std::string& text) {
  return text.find_first_of(".eE") == std::string::npos ? parse_integer(text) : std::nullopt;
}

/// An absolute path keeps its variables in the job's id, as the paths of plugins do.
Value read_argument_text(const Node& node, const PathResolver& paths) {
  if (!node.matched_file.empty()) {
    return {Path{node.text, node.matched_file}};
  }
  if (node.text.starts_with("~/")) {
    return {Path{node.text, paths.resolve(node.text, node.place)}};
  }
  std::string expanded = paths.expand_variables(node.text, node.place);
  return expanded != node.text && expanded.starts_with('/') ? Value{Path{node.text, expanded}}
                                                            : Value{std::move(expanded)};
}

Value read_argument_scalar(const Node& node, const PathResolver& paths) {
  const std::string& text = node.text;
  if (node.is_quoted || !node.matched_file.empty()) {
    return read_argument_text(node, paths);
  }
  if (text == "None") {
    return {};
  }
  if (const std::optional<bool> flag = parse_boolean(text)) {
    return {*flag};
  }
  if (const std::optional<int64_t> whole = parse_digits(text)) {
    return {*whole};
  }
  if (const std::optional<double> real = parse_real(text)) {
    return {*real};
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::string word = lower_case(text);
  if (word == ".inf" || word == "+.inf" || word == "-.inf") {
    return {word.starts_with('-') ? -kInfinity : kInfinity};
  }
  return word == ".nan" ? Value{JsonText{python_json({std::numeric_limits<double>::quiet_NaN()})}}
                        : read_argument_text(node, paths);
}

Value read_argument(const Node& node, const std::string& key, const PathResolver& paths);

/// Only one that is empty, or in a list, comes here. The others have become dotted keys.
Value read_argument_mapping(const Node& node, const std::string& key, const PathResolver& paths) {
  Names members;
  Value::List keys;
  for (const Member& member : node.members) {
    Value value = read_python_value(*member.value, key + '.' + member.key, paths);
    if (value.is<Path>()) {
      value = {std::string(value.as<Path>().resolved)};
    }
    members.push_back(canonical_json({member.key}) + ':' + python_json(value));
    keys.push_back(read_mapping_key(member.key, member.is_quoted));
  }
  if (std::ranges::any_of(keys, &Value::is<int64_t>)) {
    members.push_back(fmt::format("\"{}\":{}", kKeyOrder, canonical_json({std::move(keys)})));
  }
  return {JsonText{fmt::format("{{{}}}", fmt::join(members, ","))}};
}

Value read_argument_list(const Node& node, const std::string& key, const PathResolver& paths) {
  Value::List items;
  for (const NodePtr& item : node.items) {
    const Value value = read_argument(*item, key, paths);
    items.push_back(value.is<Path>() ? Value{value.as<Path>().resolved} : value);
  }
  const bool is_plain = std::ranges::none_of(items, &Value::is<JsonText>);
  return is_plain ? Value{std::move(items)} : Value{JsonText{python_json({std::move(items)})}};
}

Value read_argument(const Node& node, const std::string& key, const PathResolver& paths) {
  switch (node.kind) {
    case Kind::scalar:
      return read_argument_scalar(node, paths);
    case Kind::list:
      return read_argument_list(node, key, paths);
    case Kind::mapping:
      return read_argument_mapping(node, key, paths);
    case Kind::missing:
      throw wrong_value(node, key, "a value, or null for None");
    default:
      return {};
  }
}

}  // namespace

std::string_view python_group_of(std::string_view key) {
  const auto* group = std::ranges::find(kPythonGroups, key.substr(0, key.find('.')));
  return group != kPythonGroups.end() ? *group : std::string_view();
}

std::string_view object_named_by(std::string_view key) {
  constexpr std::string_view kEnding = ".python";
  if (!key.ends_with(kEnding) || python_group_of(key).empty()) {
    return {};
  }
  key.remove_suffix(kEnding.size());
  return key.ends_with(kLiteralArguments) ? std::string_view() : key;
}

const JobKey& python_schedule_interval() {
  static const JobKey key{.parameter = {.name = "schedule.every",
                                        .help = "when a schedule from Python takes a step",
                                        .default_value = {"step"},
                                        .choices = {"step", "epoch"}}};
  return key;
}

const JobKey& python_batch_size() {
  static const JobKey key = [] {
    JobKey automatic = *find_job_key("batch_size");
    automatic.parameter.default_value = {"auto"};
    return automatic;
  }();
  return key;
}

Value read_mapping_key(const std::string& text, bool is_quoted) {
  const std::optional<int64_t> whole = is_quoted ? std::nullopt : parse_digits(text);
  return whole && std::to_string(*whole) == text ? Value{*whole} : Value{text};
}

Value read_python_value(const Node& node, const std::string& key, const PathResolver& paths) {
  if (!object_named_by(key).empty()) {
    return read_object_name(node, key);
  }
  const Value value = read_argument(node, key, paths);
  return value.is_none() ? Value{JsonText{"null"}} : value;
}

}  // namespace packrun::manifest
