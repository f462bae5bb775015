#include "runner/validation/command_checks.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runner/job/command_line.h"
#include "runner/keeper/invocation.h"
#include "runner/manifest/yaml/paths.h"
#include "runner/support/environment.h"

namespace packrun {
namespace {

constexpr const char* kNoShell =
    "no shell runs: set variables with `env`, and for the rest write a script, or [sh, -c, "
    "\"...\"]";

/// What a job that it waits for may yet make.
bool may_come_later(const Job& job) {
  return job.settings.has("after") || job.settings.has("from");
}

bool is_shell_operator(std::string_view word) {
  constexpr std::array<std::string_view, 9> kOperators{";", "|",  "||", "&&",  "&",
                                                       ">", ">>", "<",  "2>&1"};
  return std::ranges::count(kOperators, word) > 0;
}

}  // namespace

CommandChecks::CommandChecks(std::filesystem::path manifest, Lookups lookups, Purpose purpose)
    : manifest_(std::move(manifest)), lookups_(std::move(lookups)), purpose_(purpose) {}

const std::string& CommandChecks::file_named(const std::string& word) {
  const auto [entry, is_new] = files_.try_emplace(word);
  if (is_new) {
    const std::filesystem::path file = manifest_.parent_path() / word;
    // These are of whichever process looks.
    const bool is_virtual = word.starts_with("/dev/") || word.starts_with("/proc/");
    if (std::error_code ignored; !is_virtual && is_regular_file(file, ignored)) {
      entry->second = file.lexically_normal();
    }
  }
  return entry->second;
}

void CommandChecks::check_program(const Job& job, const std::vector<std::string>& words,
                                  std::vector<SettingIssue>& issues) {
  const std::vector<std::string> first =
      fill_in(job.settings.get<Value::List>("command").front().as<std::string>(), job);
  if (first.empty() || may_come_later(job)) {
    return;
  }
  const std::string& name = first.front();
  const auto [known, is_new] = programs_.try_emplace(name);
  if (is_new) {
    known->second =
        !keeper::find_program(name, text_variable("PATH"), manifest_.parent_path()).empty();
  }
  const bool is_path = name.find('/') != std::string::npos;
  if (!known->second && (is_path || !job.settings.has("env.PATH"))) {
    const bool is_file = !file_named(name).empty();
    issues.push_back(
        {true, "command",
         is_path ? fmt::format("`{}` is no file that can be run", name)
                 : fmt::format("there is no program `{}` on PATH", name),
         is_file   ? "name its interpreter first, or make it executable and write ./ before it"
         : is_path ? "a relative path starts from the manifest's folder"
                   : kNoShell});
  } else if (words.size() > 1 && !words[1].starts_with('-') &&
             (words[1].ends_with(".py") || words[1].ends_with(".sh")) &&
             (name.find("python") != std::string::npos || name.ends_with("sh")) &&
             file_named(words[1]).empty()) {
    issues.push_back({true, "command", fmt::format("the script `{}` does not exist", words[1]),
                      manifest::suggest_file(manifest_.parent_path() / words[1])});
  }
}

CommandChecks::Findings CommandChecks::check(const Job& job) {
  Findings findings;
  std::vector<SettingIssue> issues;
  const std::vector<std::string> words = filled_words("command", job);
  check_program(job, words, issues);
  const std::vector<std::string> written = job.settings.texts("command");
  if (const auto word = std::ranges::find_if(written, is_shell_operator); word != written.end()) {
    issues.push_back(
        {true, "command", fmt::format("`{}` would be passed to the program as a word", *word),
         std::string(kNoShell) + "; if the word is meant, make it a value in `params`"});
  }
  const std::vector<std::string> outputs = filled_words("outputs", job);
  for (const std::string& word : possible_files(job)) {
    const auto covers_it = [&](const std::string& pattern) {
      return ::fnmatch(pattern.c_str(), word.c_str(), FNM_LEADING_DIR) == 0;
    };
    if (!file_named(word).empty() && std::ranges::none_of(outputs, covers_it)) {
      findings.files[record::kNamedFilePrefix + word] = file_named(word);
    }
  }
  for (const std::string& text : filled_words("inputs", job)) {
    try {
      const manifest::PathResolver paths(manifest_, lookups_, purpose_);
      const manifest::Node node{.kind = manifest::Kind::scalar, .text = text};
      const bool is_pattern =
          text.find_first_of("*?[") != std::string::npos && file_named(text).empty();
      for (Path& file : is_pattern ? manifest::match_files(node, paths)
                                   : std::vector{paths.existing(node, "inputs")}) {
        findings.files["inputs:" + file.written] = std::move(file.resolved);
      }
    } catch (const manifest::ManifestError& error) {
      if (!may_come_later(job)) {
        issues.push_back({true, "inputs", error.message, error.suggestion});
      }
    }
  }
  std::string messages;
  for (const SettingIssue& issue : issues) {
    messages += issue.message + '\n';
  }
  findings.inspection = &inspections_
                             .try_emplace(messages, Inspection{.issues = std::move(issues),
                                                               .steps_per_epoch = 1,
                                                               .has_target = true})
                             .first->second;
  return findings;
}

const std::string& CommandChecks::kind_key(const Job& job, const Findings& findings,
                                           record::InputScanner& scanner) {
  std::string key = "command=" + canonical_json(job.settings.at("command")) + ';';
  for (const char* name : {"threads", "gpus"}) {
    key += std::to_string(job.settings.get_or<int64_t>(name, 0)) + ';';
  }
  const auto [known, is_new] = kind_keys_.try_emplace(job.name + '\n' + key);
  if (is_new) {
    for (const char* group : {"params.", "env."}) {
      for (const auto& [name, value] : job.settings.flatten(group)) {
        key += group + name + '=' + (value.is<double>() ? "" : canonical_json(value)) + ';';
      }
    }
    for (const auto& [name, path] : findings.files) {
      key += scanner.files().present_hash(path);
    }
    known->second = std::move(key);
  }
  return known->second;
}

}  // namespace packrun
