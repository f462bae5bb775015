// A command of the packrun program, as data. Parsing, help and shell completion all follow from it.
// Each command has a file of its own, and a line in commands.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace packrun::cli {

enum class ExitStatus { finished = 0, job_failed = 1, bad_input = 2, interrupted = 75 };

struct Option {
  struct Range {
    double least;
    double most;
  };

  /// As help shows it: "--rerun", "--output DIR", "--copies N,...", "MANIFEST", "[JOB]" or
  /// "PATH...". An argument is required unless it is in brackets. A value "a|b|c" must be one of
  /// those words, unless one has capitals, as "fixed:N" has. Shells complete DIR and FOLDER with
  /// directories, and FILE, PATH and MANIFEST with files.
  std::string usage;
  /// Keeps its value if the option is not given. Numbers in a list are separated by commas; a named
  /// list of texts takes one each time that it is given.
  std::variant<bool*, int64_t*, double*, std::string*, std::optional<int64_t>*,
               std::optional<std::string>*, std::vector<int64_t>*, std::vector<std::string>*>
      target;
  std::string help;
  std::optional<Range> range;
  bool must_be_given = false;  ///< for a named option

  bool is_named() const { return usage.starts_with("--"); }
  bool is_required() const { return must_be_given || !(is_named() || usage.starts_with('[')); }
  /// Whether it takes all the words after "--", as "[-- OPTION...]" does.
  bool takes_rest() const { return usage.starts_with("[-- "); }
  /// Such as "--output" or "JOB".
  std::string name() const;
  /// Such as "DIR" or "JOB". Empty for a flag.
  std::string value() const;
  /// The alternatives that are literal words.
  std::vector<std::string> words() const;
  /// Whether the value must be one of words().
  bool is_choice() const;
};

// Options that several commands have.
Option manifest_argument(std::string* target);
Option overrides_argument(std::vector<std::string>* target);
Option policy_option(std::optional<std::string>* target);

struct Example {
  std::string arguments;  ///< what follows the command's name
  std::string effect;
};

struct Command {
  std::string name;
  std::string summary;  ///< one line
  std::vector<Option> options;
  std::vector<Example> examples;
  /// Called once the targets are set, and keeps them alive. Throws SetupError for bad input.
  std::function<ExitStatus()> run;

  /// Such as "packrun explain DIR [JOB] [OPTIONS]".
  std::string usage() const;
};

/// Sets the targets of the command's options from the words that follow its name. Returns false if
/// they ask for help instead. Throws SetupError.
bool parse_options(const Command& command, const std::vector<std::string>& words);

/// In the order of the help. `command_line` is for commands that record how they were called.
std::vector<Command> all_commands(const std::string& command_line);

}  // namespace packrun::cli
