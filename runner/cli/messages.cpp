#include "runner/cli/messages.h"

#include <fmt/format.h>

#include <iostream>

namespace packrun::cli {

void print_error(const std::exception& error) {
  // In one piece, so that the lines of several ranks do not mix.
  std::cerr << std::string("packrun: error: ") + error.what() + '\n';
}

bool print_diagnostics(const std::vector<Diagnostic>& diagnostics) {
  size_t errors = 0;
  for (const Diagnostic& diagnostic : diagnostics) {
    std::cerr << to_string(diagnostic) + '\n';
    errors += diagnostic.severity == Severity::error ? 1 : 0;
  }
  if (errors > 0) {
    std::cerr << counted(errors, "error") + "; nothing was started\n";
  }
  return errors == 0;
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 60) {
    return fmt::format("{:.1f} s", seconds);
  }
  return whole < 3600 ? fmt::format("{} min {:02} s", whole / 60, whole % 60)
                      : fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

std::string short_path(const std::filesystem::path& path) {
  const std::filesystem::path relative =
      path.lexically_normal().lexically_proximate(std::filesystem::current_path());
  return *relative.begin() == ".." ? path : relative;
}

}  // namespace packrun::cli
