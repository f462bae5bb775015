#include "runner/support/text/error_groups.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

namespace packrun {
namespace {

/// Enough for a heading such as "the plugin threw:" and its reason; a traceback follows later.
constexpr int kLinesThatCount = 2;
constexpr size_t kJobIdDigits = 16;
constexpr std::string_view kSeparators = " \t\r\n,;:()[]{}<>='\"`";

/// A path, a job id, or a word that starts as a number does, such as "3.5", "0x7f" or "25x64".
/// Names such as "float16" and "fc2.weight" say what went wrong, and are kept.
bool is_particular(std::string_view word) {
  if (word.find('/') != std::string_view::npos) {
    return true;
  }
  if (word.size() >= kJobIdDigits && word.find_first_not_of("0123456789abcdef") >= kJobIdDigits) {
    return true;
  }
  word.remove_prefix(word.starts_with('-') ? 1 : 0);
  return !word.empty() && std::isdigit(static_cast<unsigned char>(word.front())) != 0;
}

}  // namespace

std::string cause_of(std::string_view error) {
  std::string cause;
  for (int lines = 0; !error.empty() && lines < kLinesThatCount;) {
    const std::string_view word = error.substr(0, error.find_first_of(kSeparators));
    if (word.empty()) {
      lines += error.front() == '\n' ? 1 : 0;
      cause += error.front() == '\n' ? ' ' : error.front();
    } else {
      cause += is_particular(word) ? "#" : word;
    }
    error.remove_prefix(std::max<size_t>(word.size(), 1));
  }
  return cause.substr(0, cause.find_last_not_of(' ') + 1);
}

std::vector<Cause> group_by_cause(const std::vector<std::string>& errors) {
  std::vector<Cause> causes;
  std::unordered_map<std::string, size_t> places;
  for (size_t index = 0; index < errors.size(); ++index) {
    if (errors[index].empty()) {
      continue;
    }
    const auto [place, is_new] = places.try_emplace(cause_of(errors[index]), causes.size());
    Cause& cause = is_new ? causes.emplace_back() : causes[place->second];
    cause.members.push_back(index);
    cause.varies |= errors[index] != errors[cause.members.front()];
  }
  std::ranges::stable_sort(causes, std::greater{},
                           [](const Cause& cause) { return cause.members.size(); });
  return causes;
}

}  // namespace packrun
