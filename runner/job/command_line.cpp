#include "runner/job/command_line.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <stdexcept>
#include <utility>

namespace packrun {
namespace {

/// Calls `on_text` and `on_name` for the parts of a word, in order.
template <typename OnText, typename OnName>
void visit_parts(std::string_view word, const OnText& on_text, const OnName& on_name) {
  while (!word.empty()) {
    const size_t brace = std::min(word.find_first_of("{}"), word.size());
    const bool follows_dollar = word.substr(0, brace).ends_with('$');
    on_text(word.substr(0, brace));
    word.remove_prefix(brace);
    if (word.starts_with("{{") || word.starts_with('}')) {
      on_text(word.substr(0, 1));
      word.remove_prefix(word.size() > 1 && word[1] == word[0] ? 2 : 1);
    } else if (follows_dollar && !word.empty()) {
      const size_t end = std::min(word.find('}'), word.size() - 1) + 1;
      on_text(word.substr(0, end));
      word.remove_prefix(end);
    } else if (!word.empty()) {
      const size_t end = word.find('}');
      if (end == std::string_view::npos) {
        throw std::invalid_argument("a '{' that is never closed");
      }
      on_name(word.substr(1, end - 1));
      word.remove_prefix(end + 1);
    }
  }
}

std::string params_json(const Settings& settings) {
  std::string json;
  for (const auto& [name, value] : settings.flatten("params.")) {
    json += (json.empty() ? "" : ",") + canonical_json({name}) + ':' +
            (value.is<std::string>() ? canonical_json(value) : word_of(value));
  }
  return '{' + json + '}';
}

std::optional<std::string> placeholder_text(std::string_view name, const Job& job,
                                            const StartValues& start) {
  if (const auto found = start.find(name); found != start.end()) {
    return found->second;
  }
  if (name == "id" || name == "name") {
    return name == "id" ? job.id : job.name;
  }
  if (name == "params") {
    return params_json(job.settings);
  }
  const Value* value = job.settings.find(name);
  return value != nullptr ? std::optional(word_of(*value)) : std::nullopt;
}

}  // namespace

std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    const char next = index + 1 < text.size() ? text[index + 1] : '\0';
    if (character == '\\' && next == '\n' && quote != '\'') {
      ++index;
      continue;
    }
    if (quote == 0 && std::isspace(static_cast<unsigned char>(character)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) {
      words.emplace_back();
    }
    if (character == '\\' && next != '\0' &&
        (quote == 0 || (quote == '"' && (next == '"' || next == '\\')))) {
      words.back() += text[++index];
    } else if (quote == 0 ? character == '"' || character == '\'' : character == quote) {
      quote = quote == 0 ? character : '\0';
    } else {
      words.back() += character;
    }
  }
  if (quote != 0) {
    throw std::invalid_argument("a quote that is never closed");
  }
  return words;
}

std::vector<std::string> placeholders_in(std::string_view word) {
  std::vector<std::string> names;
  visit_parts(
      word, [](std::string_view /*text*/) {},
      [&](std::string_view name) { names.emplace_back(name); });
  return names;
}

std::string word_of(const Value& value) {
  if (value.is<Value::List>()) {
    std::string text;
    for (const Value& item : value.as<Value::List>()) {
      text += (text.empty() ? "" : ",") +
              (item.is<std::string>() ? canonical_json(item) : word_of(item));
    }
    return '[' + text + ']';
  }
  const std::string text = display_text(value);
  return value.is<double>() && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::vector<std::string> fill_in(std::string_view word, const Job& job, const StartValues& start) {
  std::vector<std::string> words;
  if (word.starts_with("{*") && word.ends_with('}')) {
    if (const Value* value = job.settings.find(word.substr(2, word.size() - 3))) {
      for (const Value& item :
           value->is<Value::List>() ? value->as<Value::List>() : Value::List(1, *value)) {
        words.push_back(word_of(item));
      }
    }
    return words;
  }
  std::string filled;
  bool is_whole = true;
  visit_parts(
      word, [&](std::string_view text) { filled += text; },
      [&](std::string_view name) {
        const std::optional<std::string> text = placeholder_text(name, job, start);
        is_whole = is_whole && text.has_value();
        filled += text.value_or("");
      });
  if (is_whole) {
    words.push_back(std::move(filled));
  }
  return words;
}

std::vector<std::string> filled_words(std::string_view key, const Job& job,
                                      const StartValues& start) {
  std::vector<std::string> words;
  if (const Value* list = job.settings.find(key)) {
    for (const Value& item : list->as<Value::List>()) {
      for (std::string& word : fill_in(item.as<std::string>(), job, start)) {
        words.push_back(std::move(word));
      }
    }
  }
  return words;
}

std::vector<std::string> possible_files(const Job& job) {
  std::vector<std::string> files;
  const std::vector<std::string> words = filled_words("command", job);
  for (size_t index = 0; index < words.size(); ++index) {
    std::string word = words[index];
    if (const size_t equals = word.find('='); equals != std::string::npos) {
      files.push_back(word.substr(equals + 1));
    }
    if (index > 0 && words[index - 1] == "-m") {
      std::ranges::replace(word, '.', '/');
      files.insert(files.end(), {word + ".py", word + "/__main__.py"});
    } else if (index > 0 ? !word.starts_with('-') : word.find('/') != std::string::npos) {
      files.push_back(std::move(word));
    }
  }
  return files;
}

}  // namespace packrun
