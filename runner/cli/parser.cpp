// The one file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <type_traits>

#include "runner/cli/command.h"
#include "runner/job/value.h"
#include "runner/support/errors.h"
#include "runner/support/text/spelling.h"

namespace packrun::cli {
namespace {

/// Numbers are read here, since CLI11 takes "010" for octal and lets "nan" through a range.
template <typename Number>
Number number_from(const std::string& text, const Option& option) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto real = static_cast<double>(number);
  const auto& range = option.range;
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(real) ||
      (range && (real < range->least || real > range->most))) {
    const auto shown = [](double limit) { return display_text({static_cast<Number>(limit)}); };
    throw SetupError(option.name() + " takes a " + (std::is_integral_v<Number> ? "whole " : "") +
                     "number" +
                     (range ? " from " + shown(range->least) + " to " + shown(range->most) : "") +
                     ", not '" + text + "'");
  }
  return number;
}

/// Puts the texts that an option was given into its target.
struct Store {
  const Option& option;
  const std::vector<std::string>& texts;

  void operator()(bool* target) const { *target = texts.back() != "false"; }
  void operator()(int64_t* target) const { *target = number_from<int64_t>(texts.back(), option); }
  void operator()(double* target) const { *target = number_from<double>(texts.back(), option); }
  void operator()(std::string* target) const { *target = texts.back(); }
  void operator()(std::vector<std::string>* target) const { *target = texts; }
  template <typename Type>
  void operator()(std::optional<Type>* target) const {
    (*this)(&target->emplace());
  }
  void operator()(std::vector<int64_t>* target) const {
    target->clear();
    for (const std::string& text : texts) {
      target->push_back(number_from<int64_t>(text, option));
    }
  }
};

CLI::Option* declare(CLI::App& app, const Option& option, size_t index) {
  if (std::holds_alternative<bool*>(option.target)) {
    return app.add_flag(option.name());
  }
  // CLI11 does not allow names such as "KEY=VALUE".
  CLI::Option* declared =
      app.add_option(option.is_named() ? option.name() : "argument" + std::to_string(index));
  const bool is_numbers = std::holds_alternative<std::vector<int64_t>*>(option.target);
  if (is_numbers || std::holds_alternative<std::vector<std::string>*>(option.target)) {
    declared->expected(1, -1)->allow_extra_args(!option.is_named());
    declared->delimiter(is_numbers ? ',' : '\0');
  }
  return declared->type_name(option.value());
}

[[noreturn]] void refuse_extra(const Command& command, const std::string& word) {
  if (!word.starts_with('-')) {
    throw SetupError("'" + word + "' is one argument too many");
  }
  std::vector<std::string> names;
  for (const Option& option : command.options) {
    names.push_back(option.name());
  }
  const std::string name = word.substr(0, word.find('='));
  const std::optional<std::string> nearest = nearest_word(name, names);
  throw SetupError(command.name + " has no option " + name +
                   (nearest ? "; did you mean " + *nearest + "?" : ""));
}

void check(const Option& option, const std::vector<std::string>& texts) {
  if (texts.empty() && option.is_required()) {
    throw SetupError(option.usage + " is missing");
  }
  for (const std::string& text : texts) {
    if (option.is_choice() && std::ranges::count(option.words(), text) == 0) {
      throw SetupError((option.is_named() ? option.name() + " takes " : "expected ") +
                       option.value() + ", not '" + text + "'");
    }
    if (std::holds_alternative<bool*>(option.target) && text != "true" && text != "false") {
      throw SetupError(option.name() + " takes no value");
    }
  }
}

}  // namespace

bool parse_options(const Command& command, const std::vector<std::string>& words) {
  CLI::App app;
  app.allow_extras();
  std::vector<const CLI::Option*> declared;
  auto end = words.end();
  for (const Option& option : command.options) {
    declared.push_back(option.takes_rest() ? nullptr : declare(app, option, declared.size()));
    end = option.takes_rest() ? std::ranges::find(words, "--") : end;
  }
  const std::vector<std::string> rest(end == words.end() ? end : end + 1, words.end());
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(end), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return false;
  } catch (const CLI::ParseError& error) {
    throw SetupError(error.what());
  }
  for (const std::string& word : app.remaining()) {
    if (word != "--") {
      refuse_extra(command, word);
    }
  }
  for (size_t index = 0; index < declared.size(); ++index) {
    const Option& option = command.options[index];
    const std::vector<std::string>& texts = option.takes_rest() ? rest : declared[index]->results();
    check(option, texts);
    if (!texts.empty()) {
      std::visit(Store{option, texts}, option.target);
    }
  }
  return true;
}

}  // namespace packrun::cli
