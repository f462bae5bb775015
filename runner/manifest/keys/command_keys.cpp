#include "runner/manifest/keys/command_keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <stdexcept>

#include "runner/job/command_line.h"
#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

constexpr const char* kOnBraces = "write {{ and }} for braces that are no placeholder";

Names placeholders_of(const Settings& settings) {
  Names names{"dir", "id", "name", "params", "port", "seed", "threads"};
  for (const auto& [key, value] : settings.flatten()) {
    if (key == "gpus" || is_within(key, "params")) {
      names.push_back(key);
    }
  }
  if (settings.has("parent")) {
    names.emplace_back(settings.has("parent.task") ? "parent.dir" : "parent.weights");
  }
  return names;
}

void check_word(const std::string& key, const std::string& word, const Names& known,
                std::set<std::string>& used, std::vector<SettingIssue>& issues) try {
  for (std::string name : placeholders_in(word)) {
    if (name.starts_with('*')) {
      name.erase(0, 1);
      if (word != "{*" + name + '}' || !is_within(name, "params") || is_within(key, "env")) {
        issues.push_back({true, key, in_quotes(word) + " cannot be spread into words",
                          "{*params.NAME} must be a whole item of a list"});
      }
    }
    if (std::ranges::count(known, name) == 0) {
      issues.push_back(
          {true, key, fmt::format("{} has no value in this job", in_quotes('{' + name + '}')),
           std::ranges::count(known, "params." + name) > 0
               ? did_you_mean("{params." + name + '}')
               : suggest(name, known, "it has " + listed(known, "and") + "; " + kOnBraces)});
    }
    used.insert(std::move(name));
  }
} catch (const std::invalid_argument& error) {
  issues.push_back({true, key, in_quotes(word) + " has " + error.what(), kOnBraces});
}

}  // namespace

const JobKey* find_named_key(std::string_view key) {
  static std::map<std::string, JobKey, std::less<>> known;
  if (!is_within(key, "params") && !is_within(key, "env")) {
    return nullptr;
  }
  auto found = known.find(key);
  if (found == known.end()) {
    found =
        known.emplace(key, *find_job_key(is_within(key, "env") ? "env.NAME" : "params.NAME")).first;
    found->second.parameter.name = key;
  }
  return &found->second;
}

Value read_command(const Node& node) {
  Value::List words;
  if (node.kind == Kind::scalar) {
    try {
      for (std::string& word : split_words(read_text(node, "command"))) {
        words.push_back({std::move(word)});
      }
    } catch (const std::invalid_argument& error) {
      throw ManifestError{node.place, std::string("'command' has ") + error.what(),
                          "as a list, its words need no quoting of their own"};
    }
  }
  for (const NodePtr& item : node.items) {
    if (item->kind != Kind::scalar || item->text.find('\0') != std::string::npos) {
      throw wrong_value(*item, "command", "a list of words",
                        "put a word with braces, or with ': ', in quotes, as in \"{dir}\"");
    }
    words.push_back({item->text});
  }
  if (words.empty() || words.front().as<std::string>().empty()) {
    throw wrong_value(node, "command", "a program and its arguments", "write [python, train.py]");
  }
  return {std::move(words)};
}

Value read_param(const Node& node, const std::string& key) {
  if (node.kind == Kind::list) {
    Value::List items;
    for (const NodePtr& item : node.items) {
      items.push_back(read_param(*item, key));
    }
    return {std::move(items)};
  }
  if (node.kind == Kind::null) {
    return {JsonText{"null"}};
  }
  const std::string& text = node.text;
  if (node.kind != Kind::scalar || text.find('\0') != std::string::npos) {
    throw wrong_value(node, key, "a number, text or a list", "put text with braces in quotes");
  }
  // Such as 007 and 2024_01 are labels, which the program must get as they are.
  const bool is_label = (text.size() > 1 && text[0] == '0' &&
                         std::isdigit(static_cast<unsigned char>(text[1])) != 0) ||
                        text.find('_') != std::string::npos;
  if (node.is_quoted || !node.matched_file.empty() || is_label) {
    return {text};
  }
  if (text == "true" || text == "false") {
    return {text == "true"};
  }
  if (text.find_first_of(".eE") == std::string::npos) {
    const std::optional<int64_t> whole = parse_integer(text);
    return whole ? Value{*whole} : Value{text};
  }
  const std::optional<double> real = parse_real(text);
  return real ? Value{*real} : Value{text};
}

std::set<std::string> used_placeholders(const Settings& settings,
                                        std::vector<SettingIssue>& issues) {
  const Names known = placeholders_of(settings);
  std::set<std::string> used;
  for (const char* key : {"command", "inputs", "outputs"}) {
    for (const std::string& word : settings.texts(key)) {
      check_word(key, word, known, used, issues);
    }
  }
  for (const auto& [name, value] : settings.flatten("env.")) {
    const std::string key = "env." + name;
    check_word(key, value.as<std::string>(), known, used, issues);
    if (name.find('=') != std::string::npos) {
      issues.push_back(
          {true, key, in_quotes(name) + " is no name of a variable", "write NAME: VALUE"});
    } else if (name == "CUDA_VISIBLE_DEVICES" || name == "PACKRUN_METRICS" ||
               name == "PACKRUN_JOB_DIR") {
      issues.push_back({true, key, "packrun sets " + name + " itself",
                        name.starts_with("CUDA")
                            ? "ask for GPUs with `gpus`, or for none with `device: cpu`"
                            : "remove it"});
    }
  }
  return used;
}

}  // namespace packrun::manifest
