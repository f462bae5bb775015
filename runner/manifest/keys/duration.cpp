#include "runner/manifest/keys/duration.h"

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

constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"ms", 1e-3},
                                                                            {"s", 1},
                                                                            {"sec", 1},
                                                                            {"secs", 1},
                                                                            {"second", 1},
                                                                            {"seconds", 1},
                                                                            {"m", kMinute},
                                                                            {"min", kMinute},
                                                                            {"mins", kMinute},
                                                                            {"minute", kMinute},
                                                                            {"minutes", kMinute},
                                                                            {"h", kHour},
                                                                            {"hr", kHour},
                                                                            {"hrs", kHour},
                                                                            {"hour", kHour},
                                                                            {"hours", kHour},
                                                                            {"d", kDay},
                                                                            {"day", kDay},
                                                                            {"days", kDay}});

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
    const auto* unit = std::ranges::find(kUnits, take(rest, rest.find_first_of(kNumerals)),
                                         &decltype(kUnits)::value_type::first);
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
