#include "runner/results/hdf5/crash_guard.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "runner/support/files.h"

namespace packrun::results {
namespace {

[[noreturn]] void run_in_child(const std::function<void()>& action, std::chrono::seconds limit) {
  // A crash here is an answer, so it leaves no core file and prints nothing.
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  for (const int fatal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE}) {
    std::signal(fatal, SIG_DFL);
  }
  ::close(STDERR_FILENO);
  const auto seconds = static_cast<rlim_t>(limit.count());
  const rlimit processor_time{seconds, seconds};
  ::setrlimit(RLIMIT_CPU, &processor_time);
  try {
    action();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The caller meets the same exception when it acts itself.
  }
  ::_exit(0);
}

}  // namespace

bool survives(const std::function<void()>& action, std::chrono::seconds limit) {
  const pid_t child = ::fork();
  if (child < 0) {
    throw_errno("cannot start a process");
  }
  if (child == 0) {
    run_in_child(action, limit);
  }
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

}  // namespace packrun::results
