#include "runner/node/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <vector>

#include "runner/protocol/channel.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/errors.h"

namespace packrun {
namespace {

// With these, a library in the worker could take itself for a rank.
constexpr std::array kLauncherPrefixes{"OMPI_", "OPAL_", "ORTE_", "PMI_", "PMIX_", "PRTE_"};

std::vector<std::string> child_environment(const std::map<std::string, std::string>& defaults) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::none_of(kLauncherPrefixes.begin(), kLauncherPrefixes.end(),
                     [&](const char* prefix) { return text.starts_with(prefix); })) {
      entries.emplace_back(text);
    }
  }
  for (const auto& [name, value] : defaults) {
    if (std::getenv(name.c_str()) == nullptr) {
      entries.push_back(fmt::format("{}={}", name, value));
    }
  }
  return entries;
}

/// How many processes the kernel has killed for lack of memory, in a host or in a cgroup.
int64_t count_oom_kills() {
  std::ifstream file("/proc/vmstat");
  std::string name;
  for (int64_t count = 0; file >> name >> count;) {
    if (name == "oom_kill") {
      return count;
    }
  }
  return 0;
}

/// A copy above the numbers that a worker gets, so that setting one of those overwrites no other.
/// An old C library would also leave close-on-exec set after a dup2 onto itself.
FileDescriptor out_of_the_way(int descriptor) {
  return FileDescriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, kWhereaboutsDescriptor + 1));
}

class SpawnOptions {
 public:
  SpawnOptions(int output, int channel, int whereabouts) {
    posix_spawn_file_actions_init(&actions_);
    posix_spawn_file_actions_adddup2(&actions_, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions_, output, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions_, channel, kWorkerChannelDescriptor);
    posix_spawn_file_actions_adddup2(&actions_, whereabouts, kWhereaboutsDescriptor);
    posix_spawn_file_actions_addopen(&actions_, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    // One by one, since closefrom is missing from the C library of many clusters.
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int descriptor = std::stoi(entry.path().filename());
      if (descriptor > kWhereaboutsDescriptor) {
        posix_spawn_file_actions_addclose(&actions_, descriptor);
      }
    }
    posix_spawnattr_init(&attributes_);
    // Until the worker has loaded LibTorch and can ignore them.
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : kStopSignals) {
      sigaddset(&blocked, signal);
    }
    posix_spawnattr_setsigmask(&attributes_, &blocked);
    posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  }
  SpawnOptions(const SpawnOptions&) = delete;
  SpawnOptions& operator=(const SpawnOptions&) = delete;
  ~SpawnOptions() {
    posix_spawnattr_destroy(&attributes_);
    posix_spawn_file_actions_destroy(&actions_);
  }

  const posix_spawn_file_actions_t* actions() const { return &actions_; }
  const posix_spawnattr_t* attributes() const { return &attributes_; }

 private:
  posix_spawn_file_actions_t actions_{};
  posix_spawnattr_t attributes_{};
};

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program, Descriptors descriptors,
                           const std::map<std::string, std::string>& defaults)
    : earlier_oom_kills_(count_oom_kills()) {
  std::vector<std::string> environment = child_environment(defaults);
  std::vector<char*> variables(environment.size() + 1, nullptr);
  std::transform(environment.begin(), environment.end(), variables.begin(),
                 [](std::string& entry) { return entry.data(); });
  std::string name = program;
  const std::array<char*, 2> arguments{name.data(), nullptr};
  const FileDescriptor channel = out_of_the_way(descriptors.channel);
  const FileDescriptor whereabouts = out_of_the_way(descriptors.whereabouts);
  const SpawnOptions options(descriptors.output, channel.get(), whereabouts.get());
  if (const int error = ::posix_spawn(&pid_, name.c_str(), options.actions(), options.attributes(),
                                      arguments.data(), variables.data())) {
    throw SetupError(fmt::format("cannot start {}: {}", name, std::strerror(error)));
  }
}

void ChildProcess::kill() const {
  if (!ending_) {
    ::kill(-pid_, SIGKILL);
  }
}

const ChildProcess::Ending& ChildProcess::stop() {
  if (!ending_) {
    kill();
    int status = 0;
    rusage usage{};
    while (::wait4(pid_, &status, 0, &usage) < 0 && errno == EINTR) {
    }
    const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    ending_ = {WIFSIGNALED(status) ? fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                                                 ::strsignal(WTERMSIG(status)))
                                   : fmt::format("exited with status {}", WEXITSTATUS(status)),
               was_killed, was_killed && count_oom_kills() > earlier_oom_kills_,
               int64_t{usage.ru_maxrss} * 1024};
  }
  return *ending_;
}

}  // namespace packrun
