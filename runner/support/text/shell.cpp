#include "runner/support/text/shell.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <string_view>

namespace packrun {

std::string quote_for_shell(const std::string& word) {
  constexpr std::string_view kPlainMarks = "_-./=:,+@";
  const auto is_plain = [&](unsigned char c) {
    return std::isalnum(c) != 0 || kPlainMarks.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) {
    return word;
  }
  std::string quoted = "'";
  for (const char c : word) {
    if (std::iscntrl(static_cast<unsigned char>(c)) != 0) {
      quoted += fmt::format("'$'\\x{:02x}''", static_cast<int>(c));
    } else {
      quoted += c == '\'' ? "'\\''" : std::string(1, c);
    }
  }
  return quoted + '\'';
}

std::string shell_command(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    line += (line.empty() ? "" : " ") + quote_for_shell(word);
  }
  return line;
}

std::string short_path(const std::filesystem::path& path) {
  const std::filesystem::path relative =
      path.lexically_normal().lexically_proximate(std::filesystem::current_path());
  return *relative.begin() == ".." ? path : relative;
}

}  // namespace packrun
