#include "runner/slurm/tool.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

using namespace std::chrono_literals;

std::vector<char*> as_argv(Words& command) {
  std::vector<char*> pointers;
  for (std::string& word : command) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// Unlike a pipe, it never fills up, and needs no reader meanwhile.
class Capture {
 public:
  Capture() : file_(::memfd_create("tool", MFD_CLOEXEC)) {
    if (!file_.is_open()) {
      throw_errno("cannot make a file for a program's output");
    }
  }

  int descriptor() const { return file_.get(); }

  std::string text() const {
    std::string bytes = read_file(fmt::format("/proc/self/fd/{}", file_.get()));
    return bytes.erase(bytes.find_last_not_of(" \n") + 1);
  }

 private:
  FileDescriptor file_;
};

std::optional<int> wait_up_to(pid_t child, std::chrono::seconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  for (int status = 0; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(2ms)) {
    if (::waitpid(child, &status, WNOHANG) != 0) {
      return status;
    }
  }
  return std::nullopt;
}

/// Past what without_variables() put before it.
const std::string& program_of(const Words& command) {
  size_t index = command.front() == "env" ? 1 : 0;
  while (index + 1 < command.size() && command[index].find('=') != std::string::npos) {
    ++index;
  }
  return command[index];
}

}  // namespace

ToolResult run_tool(const Words& command, std::chrono::seconds patience) {
  const Capture output;
  const Capture errors;
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  Words words = command;
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, words[0].c_str(), &actions, nullptr, as_argv(words).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  const std::string& name = program_of(command);
  if (error != 0) {
    return {.failure = fmt::format("cannot start {}: {}", name, std::strerror(error))};
  }

  const std::optional<int> status = wait_up_to(child, patience);
  if (!status) {
    ::kill(child, SIGTERM);  // first, so that a launcher can end what it started
    if (!wait_up_to(child, 2s)) {
      ::kill(child, SIGKILL);
      ::waitpid(child, nullptr, 0);
    }
    return {.failure = fmt::format("{} gave no answer in {} s", name, patience.count())};
  }
  ToolResult result{output.text(), errors.text()};
  if (*status != 0) {
    result.failure = result.errors.empty() ? result.output : result.errors;
    result.failure += result.failure.empty() ? name + " failed without a message" : "";
  }
  return result;
}

void become_tool(const Words& command) {
  Words words = command;
  ::execvp(words[0].c_str(), as_argv(words).data());
  throw SetupError(fmt::format("cannot start {}: {}", words[0], std::strerror(errno)));
}

Words without_variables(const Words& prefixes, const Words& command) {
  Words words{"env"};
  for (const std::string& prefix : prefixes) {
    for (const auto& variable : variables_starting(prefix)) {
      words.push_back("--unset=" + variable.first);
    }
  }
  words.insert(words.end(), command.begin(), command.end());
  return words;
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

std::filesystem::path this_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

}  // namespace packrun
