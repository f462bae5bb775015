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

bool has_errors(const std::vector<Diagnostic>& diagnostics) {
  return std::ranges::find(diagnostics, Severity::error, &Diagnostic::severity) !=
         diagnostics.end();
}

void sort_and_deduplicate(std::vector<Diagnostic>& diagnostics) {
  std::ranges::sort(diagnostics, {}, fields);
  diagnostics.erase(std::ranges::unique(diagnostics, {}, fields).begin(), diagnostics.end());
}

std::string to_string(const Diagnostic& diagnostic) {
  std::string text = diagnostic.location.file;
  if (diagnostic.location.line > 0) {
    text.append(":").append(std::to_string(diagnostic.location.line));
    if (diagnostic.location.column > 0) {
      text.append(":").append(std::to_string(diagnostic.location.column));
    }
  }
  text += diagnostic.severity == Severity::error ? ": error: " : ": warning: ";
  text += diagnostic.message;
  if (!diagnostic.suggestion.empty()) {
    text += "\n  " + diagnostic.suggestion;
  }
  return text;
}

}  // namespace packrun
