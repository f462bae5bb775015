#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runner/support/environment.h"

namespace packrun {

using Words = std::vector<std::string>;

/// A child process. Its standard input is empty, and it has no descriptor that it was not given.
/// The destructor kills it.
class Subprocess {
 public:
  struct Options {
    Words command;
    Variables environment;
    std::vector<int> descriptors;  ///< become its standard output, its standard error, 3, 4, ...
    /// As in a shell: a program without a slash is looked for on PATH, and a script needs no `#!`.
    bool searches_path = false;
    /// Then a terminal's Ctrl-C does not reach it, and kill() reaches whatever it starts.
    bool has_own_group = false;
    std::optional<sigset_t> blocked_signals;  ///< else those of the calling thread
  };

  struct Ending {
    std::string description;  ///< "exited with status 1", for one
    bool has_succeeded = false;
    bool was_killed = false;         ///< by SIGKILL
    bool ran_out_of_memory = false;  ///< the kernel did that, to all appearances
    int64_t peak_bytes = 0;
    int status = 0;                    ///< as a shell gives it: 128 and the number, for a signal
    bool ran_out_of_cpu_time = false;  ///< under `ulimit -t`
  };

  /// Throws SetupError if the program cannot be started.
  explicit Subprocess(Options options);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess() { stop(); }

  pid_t id() const { return pid_; }

  /// Does not wait.
  void kill(int signal = SIGKILL) const;

  /// Whether it ends within `limit`.
  bool wait(std::chrono::seconds limit);

  /// Kills it if it still runs, and says how it ended.
  const Ending& stop();

 private:
  void reap(int wait_flags);

  pid_t pid_ = 0;
  bool has_own_group_;
  int64_t earlier_oom_kills_;
  std::optional<Ending> ending_;
};

/// Such as "exited with status 1", for what wait() gives.
std::string describe_status(int status);

/// How many processes the kernel has killed for lack of memory, in a host or in a cgroup.
int64_t count_oom_kills();

}  // namespace packrun
