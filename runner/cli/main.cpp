#include <unistd.h>

#include <algorithm>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "runner/cli/command.h"
#include "runner/cli/messages.h"
#include "runner/keeper/keeper.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/terminal.h"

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

const Command& command_named(const std::string& name, const std::vector<Command>& commands) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (command.name == name) {
      return command;
    }
    names.push_back(command.name);
  }
  const std::optional<std::string> nearest = nearest_word(name, names);
  throw SetupError("there is no command '" + printable(name) + "'; " +
                   (nearest ? "did you mean '" + *nearest + "'?" : "packrun --help lists them"));
}

ExitStatus execute(const Command& command, const std::vector<std::string>& words) {
  try {
    if (!parse_options(command, words)) {
      std::cout << command_help(command, Painter(STDOUT_FILENO));
      return ExitStatus::finished;
    }
  } catch (const SetupError& error) {
    throw SetupError(printable(error.what()) + "\nUsage: " + command.usage() +
                     "\nFor more: packrun " + command.name + " --help");
  }
  return command.run();
}

ExitStatus dispatch(const std::vector<std::string>& words) {
  const std::vector<Command> commands = all_commands(shell_command(words));
  if (words.size() < 2) {
    std::cerr << program_help(commands, Painter(STDERR_FILENO));
    return ExitStatus::bad_input;
  }
  if (words[1] == "--version") {
    std::cout << "packrun " PACKRUN_VERSION "\n";
  } else if (words[1] == "--help" || words[1] == "-h" || words[1] == "help") {
    const Painter paint(STDOUT_FILENO);
    std::cout << (words.size() > 2 ? command_help(command_named(words[2], commands), paint)
                                   : program_help(commands, paint));
  } else {
    return execute(command_named(words[1], commands), {words.begin() + 2, words.end()});
  }
  return ExitStatus::finished;
}

}  // namespace
}  // namespace packrun::cli

int main(int argc, char** argv) {
  try {
    if (argc > 1 && argv[1] == packrun::keeper::kArgument) {
      return packrun::keeper::serve({argv + 2, argv + argc});
    }
    const packrun::cli::ExitStatus status = packrun::cli::dispatch({argv, argv + argc});
    if (!std::cout.flush()) {
      throw packrun::SetupError("cannot write to standard output");
    }
    return static_cast<int>(status);
  } catch (const std::exception& error) {
    packrun::cli::print_error(error);
    return static_cast<int>(packrun::cli::ExitStatus::bad_input);
  }
}
