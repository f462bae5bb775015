// Running the cluster's own programs: sbatch, squeue, mpirun and the like.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace packrun {

using Words = std::vector<std::string>;

struct ToolResult {
  std::string output;
  std::string errors;   ///< its standard error
  std::string failure;  ///< empty if it exited with status 0; otherwise why not, in its own words
};

/// Finds the program on PATH, and waits for it. After `patience` it is ended.
ToolResult run_tool(const Words& command, std::chrono::seconds patience);

/// Replaces this process. Throws SetupError if it cannot.
[[noreturn]] void become_tool(const Words& command);

/// The same command, to be run without the variables whose names start with one of `prefixes`.
Words without_variables(const Words& prefixes, const Words& command);

std::optional<std::filesystem::path> find_on_path(const std::string& program);

std::filesystem::path this_program();

}  // namespace packrun
