#pragma once

#include <string>
#include <vector>

#include "runner/cli/command.h"

namespace packrun::cli {

/// Sets the targets of the command's options from the words that follow its name. Returns false if
/// they ask for help instead. Throws SetupError.
bool parse_options(const Command& command, const std::vector<std::string>& words);

}  // namespace packrun::cli
