#include "runner/cli/help.h"

#include <algorithm>

#include "runner/support/text/printable.h"

namespace packrun::cli {
namespace {

constexpr size_t kWidth = 80;
constexpr size_t kWidestTerm = 24;

using Definitions = std::vector<std::pair<std::string, std::string>>;

std::string section(const std::string& heading, const Definitions& rows, const Painter& paint) {
  size_t widest = 0;
  for (const auto& [term, meaning] : rows) {
    widest = std::max(widest, term.size() <= kWidestTerm ? term.size() : 0);
  }
  const size_t indent = widest + 4;
  std::string text = rows.empty() ? "" : '\n' + paint(Style::bold, heading) + '\n';
  for (const auto& [term, meaning] : rows) {
    text += "  " + term;
    text += term.size() <= widest ? std::string(widest + 2 - term.size(), ' ')
                                  : '\n' + std::string(indent, ' ');
    text += wrapped(meaning, indent, kWidth);
  }
  return text;
}

std::string example_text(const Command& command, const Example& example, const Painter& paint) {
  return "  " + paint(Style::dim, "# " + example.effect) + "\n  packrun " + command.name +
         (example.arguments.empty() ? "" : " ") + example.arguments + '\n';
}

}  // namespace

std::string program_help(const std::vector<Command>& commands, const Painter& paint) {
  Definitions rows;
  std::string examples;
  for (const Command& command : commands) {
    rows.emplace_back(command.name, command.summary);
    if (command.name == "run" || command.name == "results" || command.name == "report") {
      examples += example_text(command, command.examples.front(), paint);
    }
  }
  return "Runs many small training and evaluation jobs, several to a GPU where that pays.\n\n" +
         paint(Style::bold, "Usage:") + " packrun COMMAND [ARGUMENTS]\n" +
         section("Commands:", rows, paint) +
         section("Options:",
                 {{"-h, --help", "Print this help, or after a command that command's"},
                  {"--version", "Print the version"}},
                 paint) +
         '\n' + paint(Style::bold, "Examples:") + '\n' + examples;
}

std::string command_help(const Command& command, const Painter& paint) {
  Definitions arguments;
  Definitions named;
  for (const Option& option : command.options) {
    (option.is_named() ? named : arguments).emplace_back(option.usage, option.help);
  }
  std::string text = wrapped(command.summary + '.', 0, kWidth) + '\n' +
                     paint(Style::bold, "Usage:") + ' ' + command.usage() + '\n' +
                     section("Arguments:", arguments, paint) + section("Options:", named, paint) +
                     '\n' + paint(Style::bold, "Examples:") + '\n';
  for (const Example& example : command.examples) {
    text += example_text(command, example, paint);
  }
  return text;
}

}  // namespace packrun::cli
