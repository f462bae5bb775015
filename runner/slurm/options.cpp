#include "runner/slurm/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>

#include "runner/manifest/keys/slurm_block.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"

namespace packrun::slurm {
namespace {

std::string long_name_of(char letter) {
  static const std::map<char, std::string> kNames{
      {'A', "account"},       {'a', "array"},      {'B', "extra-node-info"},
      {'b', "begin"},         {'C', "constraint"}, {'c', "cpus-per-task"},
      {'D', "chdir"},         {'d', "dependency"}, {'e', "error"},
      {'F', "nodefile"},      {'G', "gpus"},       {'H', "hold"},
      {'h', "help"},          {'i', "input"},      {'J', "job-name"},
      {'k', "no-kill"},       {'L', "licenses"},   {'M', "clusters"},
      {'m', "distribution"},  {'N', "nodes"},      {'n', "ntasks"},
      {'O', "overcommit"},    {'o', "output"},     {'p', "partition"},
      {'Q', "quiet"},         {'q', "qos"},        {'S', "core-spec"},
      {'s', "oversubscribe"}, {'t', "time"},       {'V', "version"},
      {'v', "verbose"},       {'W', "wait"},       {'w', "nodelist"},
      {'x', "exclude"}};
  const auto found = kNames.find(letter);
  if (found == kNames.end()) {
    throw SetupError(printable(fmt::format("sbatch has no option -{}", letter)));
  }
  return found->second;
}

/// sbatch takes the start of a name for the name, if no other starts so.
std::string completed_name(const std::string& start) {
  Words names = manifest::sbatch_option_names();
  names.insert(names.end(), {"array", "chdir", "test-only", "wait", "wrap"});
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(start); });
  return names.size() == 1 ? names.front() : start;
}

bool is_gpu_request(const std::string& name, const std::string& value) {
  return name.starts_with("gpus") ||
         ((name == "gres" || name == "tres-per-task") &&
          (value.find("gpu") != std::string::npos || value.find("shard") != std::string::npos ||
           value.find("mps") != std::string::npos));
}

/// Equal for options that answer the same question.
std::string subject_of(const SbatchOptions::value_type& option) {
  const auto& [name, value] = option;
  static const std::map<std::string, std::string> kRivals{{"cpus-per-gpu", "cpus-per-task"},
                                                          {"mem-per-cpu", "mem"},
                                                          {"mem-per-gpu", "mem"},
                                                          {"no-requeue", "requeue"},
                                                          {"oversubscribe", "exclusive"}};
  const auto rival = kRivals.find(name);
  if (rival != kRivals.end()) {
    return rival->second;
  }
  return is_gpu_request(name, value) ? "gpus" : name;
}

std::string checked_value(const std::string& name, const std::string& value) {
  if (name == "signal" && !manifest::is_warning_signal(value)) {
    throw SetupError("--signal takes B:USR1@SECONDS, on which a run saves its jobs");
  }
  return name == "time" || name == "time-min" ? manifest::sbatch_time(value).value_or(value)
                                              : value;
}

}  // namespace

SbatchOptions options_in(const Words& arguments) {
  SbatchOptions options;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    if (word.size() < 2 || word[0] != '-' || word == "--") {
      throw SetupError(printable(
          word == ":"
              ? "a heterogeneous job needs a script of your own; --print gives one to edit"
              : fmt::format("'{}' is no option of sbatch, and only those follow --", word)));
    }
    const bool is_long = word[1] == '-';
    const size_t equals = std::min(word.find('='), word.size());
    const std::string name =
        is_long ? completed_name(word.substr(2, equals - 2)) : long_name_of(word[1]);
    if (const char* reason = manifest::why_sbatch_option_is_refused(name)) {
      throw SetupError(fmt::format("sbatch's --{} cannot be used: {}", name, reason));
    }
    if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
      throw SetupError(printable(fmt::format("sbatch has no option --{}", name)));
    }
    std::string value = word.substr(is_long ? std::min(equals + 1, word.size()) : 2);
    const bool is_bare = is_long ? equals == word.size() : word.size() == 2;
    const bool has_next = index + 1 < arguments.size();
    const bool is_of_site = std::ranges::count(manifest::sbatch_option_names(), name) == 0;
    if (is_bare && manifest::sbatch_option_needs_value(name) && !has_next) {
      throw SetupError(fmt::format("sbatch's --{} needs a value", name));
    }
    if (is_bare && (manifest::sbatch_option_needs_value(name) ||
                    (is_of_site && has_next && !arguments[index + 1].starts_with('-')))) {
      value = arguments[++index];
    }
    options[name] = checked_value(name, value);
  }
  return options;
}

const std::multimap<std::string, std::string>& option_variables() {
  static const auto variables = [] {
    std::multimap<std::string, std::string> all{{"array", "SBATCH_ARRAY_INX"},
                                                {"clusters", "SLURM_CLUSTERS"},
                                                {"hint", "SLURM_HINT"},
                                                {"mem", "SBATCH_MEM_PER_NODE"},
                                                {"time", "SBATCH_TIMELIMIT"}};
    // From "INPUT ENVIRONMENT VARIABLES" in sbatch's manual.
    std::istringstream names(
        "account acctg-freq batch clusters constraint container container-id core-spec "
        "cpus-per-gpu "
        "delay-boot distribution error exclusive export get-user-env gpu-bind gpu-freq gpus "
        "gpus-per-node gpus-per-task gres gres-flags hint ignore-pbs input job-name mem-bind "
        "mem-per-cpu mem-per-gpu network no-kill no-requeue open-mode output overcommit partition "
        "power profile qos requeue reservation signal spread-job thread-spec threads-per-core "
        "tres-bind tres-per-task use-min-nodes wait wait-all-nodes wckey");
    for (std::string name; names >> name;) {
      std::string variable = name;
      std::ranges::transform(name, variable.begin(), [](unsigned char letter) {
        return static_cast<char>(letter == '-' ? '_' : std::toupper(letter));
      });
      all.emplace(name, "SBATCH_" + variable);
    }
    return all;
  }();
  return variables;
}

SbatchOptions options_in_environment() {
  const Words own{"array", "error", "job-name", "open-mode", "output", "signal", "wait"};
  const Words with_optional_value{"exclusive", "get-user-env", "no-kill"};
  SbatchOptions options;
  for (const auto& [name, variable] : option_variables()) {
    const char* text = std::getenv(variable.c_str());
    if (text == nullptr || std::ranges::count(own, name) > 0) {
      continue;
    }
    const std::string value = text;
    const bool is_flag = !manifest::sbatch_option_needs_value(name);
    if (is_flag && (value.empty() || value == "yes" || number_variable(variable.c_str()) != 0)) {
      options[name] = "";
    } else if (!value.empty() && (!is_flag || std::ranges::count(with_optional_value, name) > 0)) {
      options[name] = value;
    }
  }
  return options;
}

SbatchOptions overlaid(SbatchOptions under, const SbatchOptions& over) {
  for (const auto& option : over) {
    std::erase_if(under, [&](const auto& other) {
      return other.first == option.first || subject_of(other) == subject_of(option);
    });
  }
  under.insert(over.begin(), over.end());
  return under;
}

bool asks_for_gpus(const SbatchOptions& options) {
  return std::ranges::any_of(options, [](const auto& option) {
    return is_gpu_request(option.first, option.second) && option.second != "0";
  });
}

}  // namespace packrun::slurm
