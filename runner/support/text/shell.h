// Words for bash to read.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace packrun {

/// One word on one line, whatever it holds: for a script, or for a user to paste.
std::string quote_for_shell(const std::string& word);

std::string shell_command(const std::vector<std::string>& words);

/// Relative to the current directory, if it lies under that.
std::string short_path(const std::filesystem::path& path);

}  // namespace packrun
