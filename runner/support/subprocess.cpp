#include "runner/support/subprocess.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <thread>

#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

Words assignments_of(const Variables& environment) {
  Words assignments;
  for (const auto& [name, value] : environment) {
    assignments.push_back(name + "=" + value);
  }
  return assignments;
}

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void throw_cannot_start(const std::string& program, int error) {
  throw SetupError(fmt::format("cannot start {}: {}", program, std::strerror(error)));
}

}  // namespace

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

std::string describe_status(int status) {
  return WIFSIGNALED(status) ? fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                                           ::strsignal(WTERMSIG(status)))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

Subprocess::Subprocess(Options options)
    : has_own_group_(options.has_own_group), earlier_oom_kills_(count_oom_kills()) {
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  const std::unique_ptr<posix_spawn_file_actions_t, int (*)(posix_spawn_file_actions_t*)> owner(
      &actions, posix_spawn_file_actions_destroy);
  const int last = static_cast<int>(options.descriptors.size());
  // Copies above the numbers that it gets, so that setting one of those overwrites no other. An old
  // C library would also leave close-on-exec set after a dup2 onto itself.
  std::vector<FileDescriptor> copies;
  for (const int descriptor : options.descriptors) {
    const int copy = copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, last + 1)).get();
    if (copy < 0) {
      throw_cannot_start(options.command.front(), errno);
    }
    posix_spawn_file_actions_adddup2(&actions, copy, static_cast<int>(copies.size()));
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // One by one, since closefrom is missing from the C library of many clusters.
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    if (const int descriptor = std::stoi(entry.path().filename()); descriptor > last) {
      posix_spawn_file_actions_addclose(&actions, descriptor);
    }
  }
  posix_spawnattr_t attributes{};
  posix_spawnattr_init(&attributes);  // which allocates nothing
  int flags = has_own_group_ ? POSIX_SPAWN_SETPGROUP : 0;
  if (options.blocked_signals) {
    posix_spawnattr_setsigmask(&attributes, &*options.blocked_signals);
    flags |= POSIX_SPAWN_SETSIGMASK;
  }
  posix_spawnattr_setflags(&attributes, static_cast<short>(flags));
  Words assignments = assignments_of(options.environment);
  const auto spawn = [&](Words command) {
    return (options.searches_path ? ::posix_spawnp : ::posix_spawn)(
        &pid_, command.front().c_str(), &actions, &attributes, pointers_to(command).data(),
        pointers_to(assignments).data());
  };
  int error = spawn(options.command);
  if (error == ENOEXEC && options.searches_path) {
    // env calls execvp(), which hands such a file to the shell. posix_spawnp() does not.
    Words command = options.command;
    command.insert(command.begin(), "/usr/bin/env");
    error = spawn(command);
  }
  if (error != 0) {
    throw_cannot_start(options.command.front(), error);
  }
}

void Subprocess::kill(int signal) const {
  if (!ending_) {
    ::kill(has_own_group_ ? -pid_ : pid_, signal);
  }
}

bool Subprocess::wait(std::chrono::seconds limit) {
  const auto end = std::chrono::steady_clock::now() + limit;
  if (!ending_) {
    reap(WNOHANG);
  }
  while (!ending_ && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    reap(WNOHANG);
  }
  return ending_.has_value();
}

const Subprocess::Ending& Subprocess::stop() {
  kill();
  while (!ending_) {
    reap(0);
  }
  return *ending_;
}

void Subprocess::reap(int wait_flags) {
  int status = 0;
  rusage usage{};
  const pid_t reaped = ::wait4(pid_, &status, wait_flags, &usage);
  if (reaped == 0 || (reaped < 0 && errno == EINTR)) {
    return;
  }
  const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  ending_ = {describe_status(status), status == 0, was_killed,
             was_killed && count_oom_kills() > earlier_oom_kills_, int64_t{usage.ru_maxrss} * 1024};
  ending_->status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  // At the soft limit comes SIGXCPU, and at the hard one SIGKILL.
  rlimit limit{};
  ::getrlimit(RLIMIT_CPU, &limit);
  const auto seconds = static_cast<rlim_t>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec);
  ending_->ran_out_of_cpu_time =
      ending_->status == 128 + SIGXCPU || (was_killed && seconds + 2 >= limit.rlim_max);
}

}  // namespace packrun
