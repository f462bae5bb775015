#include "runner/slurm/tool.h"

#include <fmt/format.h>
#include <unistd.h>

#include <sstream>
#include <utility>

#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

std::string trimmed_content(const FileDescriptor& file) {
  std::string bytes = read_file(path_of(file));
  return bytes.erase(bytes.find_last_not_of(" \n") + 1);
}

}  // namespace

ToolResult run_tool(const Words& command, std::chrono::seconds patience,
                    Variables environment) try {
  // Unlike pipes, they never fill up, and need no reader meanwhile.
  const FileDescriptor output = memory_file();
  const FileDescriptor errors = memory_file();
  Subprocess tool({.command = command,
                   .environment = std::move(environment),
                   .descriptors = {output.get(), errors.get()},
                   .searches_path = true});
  if (!tool.wait(patience)) {
    tool.kill(SIGTERM);  // first, so that a launcher can end what it started
    tool.wait(std::chrono::seconds(2));
    return {.failure = fmt::format("{} gave no answer in {} s", command.front(), patience.count())};
  }
  ToolResult result{trimmed_content(output), trimmed_content(errors)};
  if (!tool.stop().has_succeeded) {
    result.failure = result.errors.empty() ? result.output : result.errors;
    result.failure += result.failure.empty() ? command.front() + " failed without a message" : "";
  }
  return result;
} catch (const SetupError& error) {
  return {.failure = error.what()};
}

std::optional<std::filesystem::path> find_on_path(const std::string& program) {
  std::istringstream folders(text_variable("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path file = std::filesystem::path(folder) / program;
    if (::access(file.c_str(), X_OK) == 0) {
      return file;
    }
  }
  return std::nullopt;
}

}  // namespace packrun
