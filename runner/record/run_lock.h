// One writer for a run directory, on any file system and across hosts. It uses no flock, which
// many cluster file systems lack, or honour only within a node.
//
// A process that wants the directory makes a file `lock.TOKEN` that says who it is, and has the
// lock if it then sees no other such file but those of dead runs. It touches the file as a
// heartbeat. Whoever takes over removes it, and that tells a holder that only seemed dead.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "runner/support/errors.h"

namespace packrun::record {

/// For judging a run on another host. One on this host is judged by its process.
struct LockTimes {
  std::chrono::milliseconds beat{1000};
  /// A run that has been silent for so long is dead.
  std::chrono::milliseconds silence{20000};
  /// However old its heartbeat looks, it is watched for so long, since the two clocks may differ.
  std::chrono::milliseconds least_watch{3000};
};

struct LockHolder {
  std::string host;
  std::string pid;
  std::string slurm_job;  ///< empty outside Slurm
  double heartbeat = 0;   ///< in seconds since the Unix epoch
  bool is_alive = false;
  std::filesystem::path file;

  /// Such as "process 4021 on node3, Slurm job 77".
  std::string description() const;

  /// At its next heartbeat, the holder sends itself SIGTERM. This works from any host.
  void ask_to_stop() const;
};

/// A live process has the lock.
class LockedError : public SetupError {
 public:
  using SetupError::SetupError;
};

/// The live holder, else a dead one that left its file. Changes nothing, and never waits.
std::optional<LockHolder> find_lock_holder(const std::filesystem::path& folder);

class RunLock {
 public:
  /// Hears, at most once for each, of a run that has to be watched to tell whether it is alive.
  using WaitNotice = std::function<void(const std::string& message)>;

  /// Throws LockedError if a live run has the folder.
  explicit RunLock(const std::filesystem::path& folder, const WaitNotice& on_wait = {},
                   const LockTimes& times = {});
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock();

  /// Whether it was taken from a run that might only be stalled, and may yet write once more.
  bool was_taken_on_presumption() const { return was_taken_on_presumption_; }

  /// Throws if the lock has been lost.
  void check() const;

 private:
  bool try_to_take(const WaitNotice& on_wait, const LockTimes& times);

  std::filesystem::path file_;
  bool was_taken_on_presumption_ = false;
  std::jthread heart_;
};

double seconds_since_epoch();

}  // namespace packrun::record
