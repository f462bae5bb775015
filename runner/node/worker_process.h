#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/node/child_process.h"
#include "runner/node/worker_log.h"
#include "runner/protocol/channel.h"
#include "runner/protocol/worker_activity.h"

namespace packrun {

/// The one beside packrun, or $PACKRUN_WORKER.
std::filesystem::path worker_program();

/// A rank's end of one packrun-worker.
class WorkerProcess {
 public:
  /// `may_have_lanes` gives it the hardware queues that many streams need. They cost enough GPU
  /// memory that a dozen such processes do not fit on one card.
  explicit WorkerProcess(bool may_have_lanes);

  void send(const Message& message) { channel_->send(message); }

  /// Sends what is queued, logs the worker's output and returns its messages. Never blocks.
  std::vector<Message> exchange();

  void add_readiness(std::vector<pollfd>& descriptors) const;

  /// True once exchange() has returned the last message of a worker that ended.
  bool has_died() const { return channel_->is_closed(); }

  /// Kills it if it still runs.
  const ChildProcess::Ending& ending() { return child_->stop(); }

  /// How a dead worker ended, with its last words. `hang` is what it was killed for, if it was.
  std::string cause_of_death(const std::string& hang = "");

  const WorkerActivity& whereabouts() const { return *whereabouts_; }

  /// Kills it without waiting, so that several can be torn down at once.
  void kill() { child_->kill(); }

  WorkerLog& log() { return log_; }

 private:
  void drain_output();

  WorkerLog log_;
  FileDescriptor output_;
  std::unique_ptr<Channel> channel_;
  std::shared_ptr<const WorkerActivity> whereabouts_;
  std::unique_ptr<ChildProcess> child_;
};

}  // namespace packrun
