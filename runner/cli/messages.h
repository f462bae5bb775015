// Wording that the commands share.
#pragma once

#include <exception>
#include <vector>

#include "runner/manifest/yaml/diagnostic.h"

namespace packrun::cli {

void print_error(const std::exception& error);

/// Prints them to standard error, and returns whether the command may go on.
bool print_diagnostics(const std::vector<Diagnostic>& diagnostics);

}  // namespace packrun::cli
