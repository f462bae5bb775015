#include "runner/cli/command.h"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace packrun::cli {
namespace {

bool has_capitals(const std::string& text) {
  return std::ranges::any_of(text, [](unsigned char each) { return std::isupper(each) != 0; });
}

}  // namespace

std::string Option::name() const {
  return is_named() ? usage.substr(0, usage.find(' ')) : value();
}

std::string Option::value() const {
  if (is_named()) {
    const size_t space = usage.find(' ');
    return space == std::string::npos ? "" : usage.substr(space + 1);
  }
  const size_t first = usage.find_first_not_of('[');
  return usage.substr(first, usage.find_last_not_of(".]") + 1 - first);
}

std::vector<std::string> Option::words() const {
  std::vector<std::string> words;
  std::istringstream alternatives(value());
  for (std::string word; std::getline(alternatives, word, '|');) {
    if (!has_capitals(word)) {
      words.push_back(word);
    }
  }
  return words;
}

bool Option::is_choice() const {
  return !value().empty() && !has_capitals(value());
}

Option manifest_argument(std::string* target) {
  return {"MANIFEST", target, "The YAML file of jobs"};
}

Option overrides_argument(std::vector<std::string>* target) {
  return {"[KEY=VALUE...]", target, "Sets a job key for every job, as in epochs=1"};
}

Option policy_option(std::optional<std::string>* target) {
  return {"--policy pack|exclusive|fixed:N", target, "How many jobs share a GPU; pack by default"};
}

std::string Command::usage() const {
  std::string text = "packrun " + name;
  std::string rest;
  bool has_others = false;
  for (const Option& option : options) {
    if (option.takes_rest()) {
      rest = ' ' + option.usage;
    } else if (option.is_named() && !option.is_required()) {
      has_others = true;
    } else {
      text += ' ' + option.usage;
    }
  }
  return text + (has_others ? " [OPTIONS]" : "") + rest;
}

}  // namespace packrun::cli
