// Wording that the commands share.
#pragma once

#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include "runner/manifest/yaml/diagnostic.h"
#include "runner/support/text/shell.h"

namespace packrun::cli {

void print_error(const std::exception& error);

/// Prints them to standard error, and returns whether the command may go on.
bool print_diagnostics(const std::vector<Diagnostic>& diagnostics);

/// Such as "4.2 s", "3 min 05 s" or "2 h 10 min".
std::string format_duration(double seconds);

/// Such as "1 job" or "2 jobs".
std::string counted(size_t count, const std::string& noun);

/// Relative to the current directory, if it lies under that.
std::string short_path(const std::filesystem::path& path);

}  // namespace packrun::cli
