#include "runner/manifest/yaml/wording.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

#include "formats/bytes.h"
#include "runner/manifest/yaml/limits.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {

std::string in_quotes(std::string_view text) {
  constexpr size_t kMostBytes = 301;  // room for a long path
  return formats::quoted_text(repaired_text(text.substr(0, 2 * kMostBytes)), kMostBytes);
}

std::string listed(const Names& names, std::string_view conjunction) {
  return names.size() < 2 ? fmt::format("{}", fmt::join(names, ""))
                          : fmt::format("{} {} {}", fmt::join(names.begin(), names.end() - 1, ", "),
                                        conjunction, names.back());
}

std::string describe(Place place) {
  return place.on_command_line ? "the command line" : fmt::format("line {}", place.line);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& character : lower) {
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  }
  return lower;
}

std::string did_you_mean(std::string_view name) {
  return fmt::format("did you mean {}?", in_quotes(name));
}

std::string suggest(std::string_view text, const Names& candidates, std::string fallback) {
  const auto near = nearest_word(text, candidates);
  return near ? did_you_mean(*near) : std::move(fallback);
}

ManifestError given_twice(std::string_view key, Place first, Place second) {
  return {second,
          fmt::format("{} is given twice: on {} and on {}", in_quotes(key), describe(first),
                      describe(second)),
          "remove one of them"};
}

ManifestError too_many_jobs(Place place) {
  return {place, fmt::format("this takes the manifest past the limit of {} jobs", kMaxJobs),
          "sweep fewer values, or split the manifest"};
}

}  // namespace packrun::manifest
