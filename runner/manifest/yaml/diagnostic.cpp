#include "runner/manifest/yaml/diagnostic.h"

#include <algorithm>
#include <tuple>

namespace packrun {
namespace {

auto fields(const Diagnostic& diagnostic) {
  const SourceLocation& location = diagnostic.location;
  return std::tie(location.file, location.line, location.column, diagnostic.severity,
                  diagnostic.message, diagnostic.suggestion);
}

}  // namespace

void sort_and_deduplicate(std::vector<Diagnostic>& diagnostics) {
  std::ranges::sort(diagnostics, {}, fields);
  diagnostics.erase(std::ranges::unique(diagnostics, {}, fields).begin(), diagnostics.end());
}

std::string to_string(const Diagnostic& diagnostic) {
  const auto& [severity, location, message, suggestion] = diagnostic;
  const auto& [file, line, column] = location;
  return file + (line > 0 ? ':' + std::to_string(line) : "") +
         (line > 0 && column > 0 ? ':' + std::to_string(column) : "") +
         (severity == Severity::error ? ": error: " : ": warning: ") + message +
         (suggestion.empty() ? "" : "\n  " + suggestion);
}

}  // namespace packrun
