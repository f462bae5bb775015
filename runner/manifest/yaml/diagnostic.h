#pragma once

#include <string>
#include <vector>

namespace packrun {

struct SourceLocation {
  std::string file;  ///< the manifest as the user named it, or "command line"
  int line = 0;      ///< from 1; 0 if there is none
  int column = 0;
};

enum class Severity { warning, error };

struct Diagnostic {
  Severity severity = Severity::error;
  SourceLocation location;
  std::string message;
  std::string suggestion;  ///< what to do about it; may be empty
};

/// Orders them by place, and keeps one of those that are the same.
void sort_and_deduplicate(std::vector<Diagnostic>& diagnostics);

/// "FILE:LINE:COLUMN: error: MESSAGE", and the suggestion on an indented second line.
std::string to_string(const Diagnostic& diagnostic);

}  // namespace packrun
