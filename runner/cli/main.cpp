#include <unistd.h>

#include <algorithm>
#include <exception>
#include <iostream>

#include "runner/cli/help.h"
#include "runner/cli/messages.h"
#include "runner/cli/parser.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"
#include "runner/support/text/spelling.h"

namespace packrun::cli {
namespace {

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
