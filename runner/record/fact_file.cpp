#include "runner/record/fact_file.h"

#include <fcntl.h>

#include <charconv>
#include <fstream>
#include <limits>

#include "runner/support/files.h"
#include "runner/support/text/printable.h"

namespace packrun::record {

namespace fs = std::filesystem;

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

Facts read_facts(const fs::path& path) {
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

void write_fleeting_file(const fs::path& path, std::string_view bytes) {
  const fs::path temporary = temporary_beside(path);
  try {
    write_all(open_file(temporary, O_WRONLY | O_CREAT | O_TRUNC), bytes, temporary);
    fs::rename(temporary, path);
  } catch (const std::system_error&) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
  }
}

double number_in(const std::string& text) {
  double number = std::numeric_limits<double>::quiet_NaN();
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace packrun::record
