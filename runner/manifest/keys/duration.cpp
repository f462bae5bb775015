#include "runner/manifest/keys/duration.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "runner/manifest/keys/values.h"
#include "runner/manifest/yaml/wording.h"

namespace packrun::manifest {
namespace {

constexpr std::string_view kNumerals = "0123456789._";
constexpr double kMinute = 60;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

/// Each as a pattern of its spellings, with its seconds.
constexpr auto kUnits = std::to_array<std::pair<const char*, double>>({
    {"ms", 1e-3},
    {"@(s|sec?(ond)?(s))", 1},
    {"@(m|min?(ute)?(s))", kMinute},
    {"@(h|h?(ou)r?(s))", kHour},
    {"@(d|day?(s))", kDay},
});

/// Removes the text before `end` from `rest`, and the spaces around it.
std::string_view take(std::string_view& rest, size_t end) {
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(std::min(rest.find_first_not_of(' ', taken.size()), rest.size()));
  return taken.substr(0, taken.find_last_not_of(' ') + 1);
}

std::optional<double> take_number(std::string_view& rest) {
  return parse_real(take(rest, rest.find_first_not_of(kNumerals)));
}

std::optional<double> parse_clock(std::string_view rest) {
  double seconds = 0;
  for (const auto& [ending, unit] : {std::pair{"-", kDay}, {":", kHour}, {":", kMinute}, {"", 1}}) {
    if (unit == kDay && rest.find('-') == std::string_view::npos) {
      continue;
    }
    const std::optional<double> count = take_number(rest);
    if (!count || take(rest, 1) != ending) {
      return std::nullopt;
    }
    seconds += *count * unit;
  }
  return seconds;
}

std::optional<double> parse_units(std::string_view rest) {
  double seconds = 0;
  do {
    const std::optional<double> count = take_number(rest);
    const std::string word(take(rest, rest.find_first_of(kNumerals)));
    const auto* unit = std::ranges::find_if(kUnits, [&](const auto& each) {
      return ::fnmatch(each.first, word.c_str(), FNM_EXTMATCH) == 0;
    });
    if (!count || unit == kUnits.end()) {
      return std::nullopt;
    }
    seconds += *count * unit->second;
  } while (!rest.empty());
  return seconds;
}

}  // namespace

std::optional<double> parse_duration(std::string_view text) {
  if (const std::optional<double> seconds = parse_real(text)) {
    return seconds;
  }
  return text.find(':') != std::string_view::npos ? parse_clock(text)
                                                  : parse_units(lower_case(text));
}

}  // namespace packrun::manifest
