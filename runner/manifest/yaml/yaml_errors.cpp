#include "runner/manifest/yaml/yaml_errors.h"

#include <yaml-cpp/exceptions.h>

#include <algorithm>
#include <optional>

#include "runner/manifest/yaml/wording.h"
#include "runner/support/text/spelling.h"

namespace packrun::manifest {
namespace {

namespace yaml_cpp = YAML::ErrorMsg;

using Lines = std::vector<std::string_view>;

// Empty if there is no such line.
std::string_view line_of(const Lines& lines, int number) {
  return number >= 1 && number <= std::ssize(lines) ? lines[static_cast<size_t>(number) - 1] : "";
}

// The column of a colon that was meant to end the line's key, or 0.
int colon_without_space(std::string_view line) {
  const size_t start = line.find_first_not_of(" -");
  const size_t colon = line.find_first_of(":# ", start);
  const bool found = colon != std::string::npos && line[colon] == ':' && colon + 1 < line.size() &&
                     line[colon + 1] != ' ';
  return found ? static_cast<int>(colon) + 1 : 0;
}

// The last line up to `last` whose value opens a quote that it does not close.
std::optional<Place> open_quote(const Lines& lines, int last) {
  std::optional<Place> place;
  for (int number = 1; number <= last; ++number) {
    const std::string_view line = line_of(lines, number);
    const size_t quote = std::min(line.find(": \""), line.find(": '"));
    if (quote < line.find('#') && line.find(line[quote + 2], quote + 3) == std::string::npos) {
      place = {number, static_cast<int>(quote) + 3};
    }
  }
  return place;
}

}  // namespace

ManifestError explain_syntax_error(std::string_view text, Place place, const std::string& complaint,
                                   const Node* unfinished) {
  const Lines lines = lines_of(text);
  const std::string_view line = line_of(lines, place.line);
  if (const size_t tab = line.find('\t'); tab < line.find_first_not_of(" \t")) {
    return {{place.line, static_cast<int>(tab) + 1},
            "this line is indented with a tab, which YAML does not allow",
            "indent with spaces"};
  }
  const std::string message = "this is not valid YAML: ";
  if (line.starts_with("```")) {
    return {place, message + "it is the fence of a Markdown code block", "remove both ``` lines"};
  }
  if (const auto quote = open_quote(lines, place.line)) {
    return {*quote, message + "this quote is not closed on its line", "close it"};
  }
  if (complaint.starts_with(yaml_cpp::UNKNOWN_ANCHOR) || complaint == yaml_cpp::ALIAS_NOT_FOUND ||
      complaint == yaml_cpp::CHAR_IN_ALIAS) {
    return {place, message + "'*' starts an alias, and no anchor above has this name",
            "define it first with '&NAME'; a pattern that starts with '*' needs quotes"};
  }
  if (complaint == yaml_cpp::INVALID_HEX || complaint.starts_with(yaml_cpp::INVALID_ESCAPE)) {
    return {place, message + "between double quotes, a backslash starts an escape",
            "use single quotes, and '/' between folders"};
  }
  if (complaint == yaml_cpp::END_OF_MAP_FLOW || complaint == yaml_cpp::END_OF_SEQ_FLOW) {
    if (line.find("${") != std::string::npos) {
      return {place, message + "inside {...} or [...], a path with ${VAR} needs quotes",
              "write it as \"${VAR}/file\""};
    }
    const std::string closer = complaint == yaml_cpp::END_OF_MAP_FLOW ? "'}'" : "']'";
    return {unfinished != nullptr ? unfinished->place : place,
            message + "this bracket needs a ',' or its " + closer + " before " + describe(place) +
                ", column " + std::to_string(place.column),
            "close it, or put text that holds brackets, commas or colons in quotes"};
  }
  for (const int number : {place.line, place.line - 1}) {
    const std::string_view suspect = line_of(lines, number);
    if (const int column = colon_without_space(suspect)) {
      return {{number, column}, message + "this ':' does not end a key", "put a space after it"};
    }
    if (const size_t dash = std::min(suspect.find("–"), suspect.find("—"));
        dash != std::string::npos && dash == suspect.find_first_not_of(' ')) {
      return {{number, static_cast<int>(dash) + 1},
              message + "this is a long dash",
              "an item of a list starts with '- '"};
    }
  }
  if (complaint == yaml_cpp::END_OF_MAP || complaint == yaml_cpp::END_OF_SEQ) {
    return {place, message + "this does not line up with what is above it",
            "indent a mapping's keys alike, and a list's dashes alike"};
  }
  return {place, message + (complaint == yaml_cpp::MAP_VALUE ? "a ':' cannot be here" : complaint),
          "check the indentation here and on the line before; text that holds ': ' needs quotes"};
}

}  // namespace packrun::manifest
