// A command job's words, and the placeholders in them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runner/job/job.h"

namespace packrun {

inline bool is_command(const Settings& settings) {
  return settings.has("command");
}

/// The placeholders that are known only where and when a job starts, such as `dir`.
using StartValues = std::map<std::string, std::string, std::less<>>;

// These two throw std::invalid_argument, with a message for the user.

/// Splits at spaces, minding quotes and backslashes as a shell does. Nothing is expanded.
std::vector<std::string> split_words(std::string_view text);

/// The names between braces. That of a list to be spread keeps its star. `${NAME}` is text.
std::vector<std::string> placeholders_in(std::string_view word);

/// As a program is given it: a real number keeps its point, and a list is JSON.
std::string word_of(const Value& value);

/// One word, or for `{*LIST}` one for each item. None if a placeholder has no value.
std::vector<std::string> fill_in(std::string_view word, const Job& job,
                                 const StartValues& start = {});

/// The same for every word of the list `key`.
std::vector<std::string> filled_words(std::string_view key, const Job& job,
                                      const StartValues& start = {});

/// What in a command could be the path of a file: each word, what follows its first `=`, and the
/// file of a module after `-m`. Words that depend on StartValues are left out.
std::vector<std::string> possible_files(const Job& job);

}  // namespace packrun
