#include "runner/record/fact_file.h"

#include <charconv>
#include <fstream>
#include <limits>

#include "runner/support/printable.h"

namespace packrun::record {
namespace {

constexpr std::string_view kHeader = "packrun-facts 1";

}  // namespace

std::string fact_text(const Facts& facts) {
  std::string text = std::string(kHeader) + '\n';
  for (const auto& [key, value] : facts) {
    text += key + ' ' + printable(value) + '\n';
  }
  return text;
}

Facts read_facts(const std::filesystem::path& path) {
  Facts facts;
  std::ifstream file(path);
  std::string line;
  if (std::getline(file, line) && line == kHeader) {
    while (std::getline(file, line)) {
      const size_t space = line.find(' ');
      facts[line.substr(0, space)] = space == std::string::npos ? "" : line.substr(space + 1);
    }
  }
  return facts;
}

double number_in(const std::string& text) {
  double number = std::numeric_limits<double>::quiet_NaN();
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace packrun::record
