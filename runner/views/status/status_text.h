// A run's status and its final summary, as people read them. Every line is printable.
#pragma once

#include <filesystem>
#include <string>

#include "runner/support/text/table.h"
#include "runner/support/text/terminal.h"
#include "runner/views/status/run_status.h"

namespace packrun::views {

std::string status_text(const RunStatus& status, const std::filesystem::path& directory,
                        const Painter& paint);

/// Its state, number of jobs, their states, the best score, and what it waits for.
Row status_row(const RunStatus& status);

/// The best jobs, and the failures by cause. Empty if there are neither.
std::string standing_text(const Standing& standing, const std::filesystem::path& directory,
                          const Painter& paint);

/// A command on the directory that a user can paste, such as "packrun results runs/demo".
std::string command_on(const std::string& command, const std::filesystem::path& directory);

/// Lines on checkpoints, on the time of all launches, and on old results, where there are any.
std::string earlier_work_text(const RunStatus& status);

}  // namespace packrun::views
