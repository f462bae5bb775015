// What --help prints.
#pragma once

#include <string>
#include <vector>

#include "runner/cli/command.h"
#include "runner/support/text/terminal.h"

namespace packrun::cli {

std::string program_help(const std::vector<Command>& commands, const Painter& paint);

std::string command_help(const Command& command, const Painter& paint);

}  // namespace packrun::cli
