#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace packrun {

/// A worker's process. It has a process group of its own, so that Ctrl-C reaches only its rank,
/// and inherits none of MPI's descriptors or variables. The destructor kills it.
class ChildProcess {
 public:
  struct Descriptors {
    int output = -1;  ///< becomes its standard output and error
    int channel = -1;
    int whereabouts = -1;
  };

  struct Ending {
    std::string description;         ///< "exited with status 1", for one
    bool was_killed = false;         ///< by SIGKILL, which is also how kill() ends it
    bool ran_out_of_memory = false;  ///< the kernel did that, to all appearances
    int64_t peak_bytes = 0;
  };

  /// `defaults` are variables that it gets unless this process has them.
  ChildProcess(const std::filesystem::path& program, Descriptors descriptors,
               const std::map<std::string, std::string>& defaults);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { stop(); }

  /// Kills it and whatever it started, without waiting.
  void kill() const;

  /// Kills it if it still runs, and says how it ended.
  const Ending& stop();

 private:
  pid_t pid_ = 0;
  int64_t earlier_oom_kills_;
  std::optional<Ending> ending_;
};

}  // namespace packrun
