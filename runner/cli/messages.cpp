#include "runner/cli/messages.h"

#include <iostream>

#include "runner/support/text/units.h"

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

}  // namespace packrun::cli
