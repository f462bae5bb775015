#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/node/watchdog.h"
#include "runner/node/worker_log.h"
#include "runner/protocol/channel.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/subprocess.h"

namespace packrun {

/// The one beside packrun, or $PACKRUN_WORKER.
std::filesystem::path worker_program();

/// The same worker as a shared library, which an interpreter loads.
std::filesystem::path worker_library();

/// If it is set, every worker that this process starts is Python's. A process has one manifest.
std::optional<UsersCode>& users_code();

/// A rank's end of one packrun-worker. It has a process group of its own, so that Ctrl-C reaches
/// only its rank, and inherits none of MPI's descriptors or variables. The destructor kills it.
class WorkerProcess {
 public:
  /// `may_have_lanes` gives it the hardware queues that many streams need. They cost enough GPU
  /// memory that a dozen such processes do not fit on one card. `variables` replace this process's.
  explicit WorkerProcess(bool may_have_lanes, Variables variables = {});

  void send(const Message& message) { channel_->send(message); }

  /// Sends what is queued, logs the worker's output and returns its messages. Never blocks.
  std::vector<Message> exchange();

  void add_readiness(std::vector<pollfd>& descriptors) const;

  /// True once exchange() has returned the last message of a worker that ended.
  bool has_died() const { return channel_->is_closed(); }

  /// Kills it if it still runs.
  const Subprocess::Ending& ending() { return child_->stop(); }

  /// How it ended, or what it was killed for, with its last words.
  std::string cause_of_death();

  /// Has its watchdog look. Call it about ten times a second while there is work.
  void kill_if_hung(bool is_shared, const Watchdog::LimitOf& limit_of);

  /// So that time without work does not count.
  void reset_watchdog() { watchdog_ = {}; }

  const std::optional<Watchdog::Hang>& hang() const { return hang_; }

  const WorkerActivity& activity() const { return *activity_; }

  /// Kills it without waiting, so that several can be torn down at once.
  void kill() { child_->kill(); }

  WorkerLog& log() { return log_; }

 private:
  void drain_output();

  WorkerLog log_;
  Watchdog watchdog_;
  std::optional<Watchdog::Hang> hang_;
  FileDescriptor output_;
  std::unique_ptr<Channel> channel_;
  std::shared_ptr<const WorkerActivity> activity_;
  std::unique_ptr<Subprocess> child_;
};

}  // namespace packrun
