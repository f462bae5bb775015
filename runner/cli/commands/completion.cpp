// Completion scripts, written from the commands' own descriptions.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>

#include "runner/cli/command.h"
#include "runner/support/text/shell.h"

namespace packrun::cli {
namespace {

std::string backslashed(std::string_view text, std::string_view marks) {
  std::string escaped;
  for (const char character : text) {
    escaped.append(marks.find(character) != std::string_view::npos ? 1 : 0, '\\') += character;
  }
  return escaped;
}

std::string fish_text(std::string_view text) {
  return '\'' + backslashed(text, "'\\") + '\'';
}

/// How each shell is told what to offer as an option's value. By default, nothing.
struct Offer {
  std::string bash = ":";
  std::string zsh = " ";
  std::string fish;
};

Offer offer_for(const Option& option) {
  const std::string value = option.value();
  if (value == "DIR" || value == "FOLDER") {
    return {"compopt -o dirnames", "_files -/", " -a '(__fish_complete_directories)'"};
  }
  if (value == "FILE" || value == "PATH" || value == "MANIFEST") {
    return {"compopt -o default", "_files", " -F"};
  }
  const std::string words = fmt::format("{}", fmt::join(option.words(), " "));
  const std::string bash = "mapfile -t COMPREPLY < <(compgen -W '" + words + "' -- \"$current\")";
  return words.empty() ? Offer{} : Offer{bash, '(' + words + ')', " -a " + fish_text(words)};
}

bool is_repeated(const Option& option) {
  return std::holds_alternative<std::vector<std::string>*>(option.target);
}

/// Calls `add` for each argument, with its position from 1, and for each named option, with 0.
void for_each_option(const Command& command, const auto& add) {
  int position = 0;
  for (const Option& option : command.options) {
    if (!option.takes_rest()) {
      add(option, option.is_named() ? 0 : ++position);
    }
  }
}

/// The named options that take a value, which a script must not count as an argument.
std::vector<std::string> names_with_values(const Command& command) {
  std::vector<std::string> names;
  for (const Option& option : command.options) {
    if (option.is_named() && !option.value().empty()) {
      names.push_back(option.name());
    }
  }
  return names;
}

constexpr const char* kBashScript =
    R"(# Completion of packrun for bash. Load it with: source <(packrun completion bash)
_packrun() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} command=${{COMP_WORDS[1]}}
  local flags='' valued='' slot='' position=1 index word
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '{commands} --help --version' -- "$current")
    return
  fi
  case $command in
{names}  esac
  # bash splits words at = and :, so those marks and what follows them are no new arguments.
  for ((index = 2; index < COMP_CWORD; index++)); do
    word=${{COMP_WORDS[index]}}
    if [[ $word == [=:] ]]; then
      slot=${{slot:-joined}}
    elif [[ -n $slot ]]; then
      slot=''
    elif [[ " $valued " == *" $word "* ]]; then
      slot=$word
    elif [[ $word != -* ]]; then
      position=$((position + 1))
    fi
  done
  if [[ $current == = && -n $slot ]]; then current=''; fi
  if [[ -z $slot && $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$flags $valued --help" -- "$current")
    return
  fi
  case "$command ${{slot:-$position}}" in
{values}  esac
}}
complete -F _packrun packrun
)";

std::string bash_script(const std::vector<Command>& commands) {
  std::vector<std::string> command_names;
  std::string names;
  std::string values;
  for (const Command& command : commands) {
    command_names.push_back(command.name);
    std::vector<std::string> flags;
    for_each_option(command, [&](const Option& option, int position) {
      if (option.value().empty()) {
        flags.push_back(option.name());
      } else if (position > 0 || offer_for(option).bash != Offer{}.bash) {
        const std::string place = is_repeated(option) ? "[0-9]*" : std::to_string(position);
        values += fmt::format("    '{} '{}) {} ;;\n", command.name,
                              position > 0 ? place : option.name(), offer_for(option).bash);
      }
    });
    names += fmt::format("    {}) flags='{}' valued='{}' ;;\n", command.name, fmt::join(flags, " "),
                         fmt::join(names_with_values(command), " "));
  }
  return fmt::format(fmt::runtime(kBashScript),
                     fmt::arg("commands", fmt::format("{}", fmt::join(command_names, " "))),
                     fmt::arg("names", names), fmt::arg("values", values));
}

constexpr const char* kZshScript = R"(#compdef packrun
# Completion of packrun for zsh. Load it after compinit with: source <(packrun completion zsh)
_packrun() {{
  local -a choices=(
{commands}  )
  if ((CURRENT == 2)); then
    if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe command choices; fi
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{cases}  esac
}}
if [[ $funcstack[1] == _packrun ]]; then _packrun "$@"; else compdef _packrun packrun; fi
)";

std::string zsh_specification(const Option& option, int position) {
  const std::string value = option.value();
  const std::string action = offer_for(option).zsh;
  const std::string rest = value.empty() ? "" : ':' + backslashed(value, ":") + ':' + action;
  const std::string repeat = is_repeated(option) ? "*" : "";
  if (position > 0) {
    return repeat + rest;
  }
  return fmt::format("{}{}{}[{}]{}", repeat, option.name(), value.empty() ? "" : "=",
                     backslashed(option.help, "[]:\\"), rest);
}

std::string zsh_script(const std::vector<Command>& commands) {
  std::string choices;
  std::string cases;
  for (const Command& command : commands) {
    choices += "    " + quote_for_shell(command.name + ':' + command.summary) + '\n';
    cases += "    " + command.name + ") _arguments '--help[Print help and examples]'";
    for_each_option(command, [&](const Option& option, int position) {
      cases += " \\\n      " + quote_for_shell(zsh_specification(option, position));
    });
    cases += " ;;\n";
  }
  return fmt::format(fmt::runtime(kZshScript), fmt::arg("commands", choices),
                     fmt::arg("cases", cases));
}

constexpr const char* kFishStart =
    R"(# Completion of packrun for fish. Load it with: packrun completion fish | source
function __packrun_is --argument-names name
    set -l words (commandline -opc)
    test "$words[2]" = $name
end
# Usage: __packrun_at COMMAND -eq|-ge POSITION [OPTION_WITH_A_VALUE...]
function __packrun_at
    __packrun_is $argv[1]; or return
    set -l words (commandline -opc)
    set -l position 1
    set -l previous ''
    for word in $words[3..]
        if not contains -- $previous $argv[4..]; and not string match -q -- '-*' $word
            set position (math $position + 1)
        end
        set previous $word
    end
    not contains -- $previous $argv[4..]; and test $position $argv[2] $argv[3]
end
complete -c packrun -f
complete -c packrun -l help -d 'Print help and examples'
complete -c packrun -n __fish_use_subcommand -l version -d 'Print the version'
)";

std::string fish_line(const Command& command, const Option& option, int position) {
  const std::string condition = position == 0
                                    ? "__packrun_is " + command.name
                                    : fmt::format("__packrun_at {} {} {} {}", command.name,
                                                  is_repeated(option) ? "-ge" : "-eq", position,
                                                  fmt::join(names_with_values(command), " "));
  std::string line = "complete -c packrun -n " + fish_text(condition);
  const std::string offer = offer_for(option).fish;
  if (position == 0) {
    line += " -l " + option.name().substr(2) + " -d " + fish_text(option.help);
    line += option.value().empty() ? "" : offer == " -F" ? " -r" : " -x";
  }
  return position > 0 && offer.empty() ? "" : line + offer + '\n';
}

std::string fish_script(const std::vector<Command>& commands) {
  std::string script = kFishStart;
  for (const Command& command : commands) {
    script += fmt::format("complete -c packrun -n __fish_use_subcommand -a {} -d {}\n",
                          command.name, fish_text(command.summary));
    for_each_option(command, [&](const Option& option, int position) {
      script += fish_line(command, option, position);
    });
  }
  return script;
}

ExitStatus execute(const std::string& shell) {
  const auto script = shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script;
  std::cout << script(all_commands(""));
  return ExitStatus::finished;
}

}  // namespace

Command completion_command() {
  const auto shell = std::make_shared<std::string>();
  std::vector<Option> list{{"bash|zsh|fish", shell.get(), "The shell"}};
  std::vector<Example> examples{
      {"bash > ~/.local/share/bash-completion/completions/packrun", "Install it for bash"},
      {"zsh > ~/.zfunc/_packrun", "For zsh, with that folder in fpath"},
      {"fish > ~/.config/fish/completions/packrun.fish", "For fish"},
  };
  return {"completion", "Print a script that completes commands and options in a shell",
          std::move(list), std::move(examples), [shell] { return execute(*shell); }};
}

}  // namespace packrun::cli
