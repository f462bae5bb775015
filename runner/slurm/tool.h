// Running the cluster's own programs: sbatch, squeue, mpirun and the like.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "runner/support/subprocess.h"

namespace packrun {

struct ToolResult {
  std::string output;
  std::string errors;   ///< its standard error
  std::string failure;  ///< empty if it exited with status 0; otherwise why not, in its own words
};

/// Finds the program on PATH, and waits for it. After `patience` it is ended.
ToolResult run_tool(const Words& command, std::chrono::seconds patience,
                    Variables environment = variables_without({}));

std::optional<std::filesystem::path> find_on_path(const std::string& program);

}  // namespace packrun
