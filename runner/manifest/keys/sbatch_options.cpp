#include "runner/manifest/keys/sbatch_options.h"

#include <charconv>
#include <vector>

#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun {
namespace {

/// The mark that a file pattern doubles to have it as text.
char special_mark_of(std::string_view text) {
  return text.find('\\') == std::string_view::npos ? '%' : '\\';
}

}  // namespace

std::optional<int64_t> sbatch_seconds(std::string_view time) {
  const std::string text = manifest::lower_case(time);
  if (text == "unlimited" || text == "infinite") {
    return 0;
  }
  // Each form by the marks between its numbers, with the seconds that each number counts.
  const std::map<std::string, std::vector<int64_t>> forms{{"", {60}},
                                                          {":", {60, 1}},
                                                          {"::", {3600, 60, 1}},
                                                          {"-", {86400, 3600}},
                                                          {"-:", {86400, 3600, 60}},
                                                          {"-::", {86400, 3600, 60, 1}}};
  std::vector<uint32_t> numbers;
  std::string marks;
  for (const char* at = text.c_str();; marks += *at++) {
    const auto [next, error] =
        std::from_chars(at, text.c_str() + text.size(), numbers.emplace_back());
    if (error != std::errc()) {
      return std::nullopt;
    }
    at = next;
    if (*at == 0) {
      break;
    }
  }
  const auto form = forms.find(marks);
  if (form == forms.end()) {
    return std::nullopt;
  }
  int64_t seconds = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    seconds += numbers[i] * form->second[i];
  }
  return seconds;
}

std::string sbatch_file_pattern(std::string_view folder, std::string_view name) {
  const std::string special(1, special_mark_of(folder));
  return replaced(folder, special, special + special).append("/").append(name);
}

std::optional<std::string> sbatch_folder_of(std::string_view pattern) {
  const char special = special_mark_of(pattern);
  std::string folder;
  for (size_t i = 0; i < pattern.rfind('/') + 1; ++i) {
    if (pattern[i] == special) {
      ++i;
      if (pattern[i] != special) {
        return std::nullopt;
      }
    }
    folder += pattern[i];
  }
  return folder;
}

}  // namespace packrun
