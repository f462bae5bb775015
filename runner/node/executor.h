#pragma once

#include <poll.h>

#include <vector>

#include "runner/protocol/messages.h"
#include "runner/support/files.h"

namespace packrun {

/// Runs jobs in child processes, for a WorkerPool. No call waits for a job.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Whether it has room for the job that an order starts or preloads, or else runs the job.
  virtual bool accepts(const Message& order) const = 0;

  /// Takes an order that it accepts. Throws, and takes nothing, if it cannot start a process.
  virtual void deliver(const Message& order) = 0;

  /// Appends what to wait for before the next exchange().
  virtual void add_readiness(std::vector<pollfd>& descriptors) const = 0;

  /// Called when one of those is ready. It ends each job as WorkerPool::poll() promises.
  virtual std::vector<Message> exchange() = 0;

  /// Called about ten times a second. A later exchange() reports the death.
  virtual void kill_if_hung() = 0;

  /// Whether a process of its own has memory on that GPU.
  virtual bool holds_gpu(int gpu) const = 0;

  /// Gives up any GPU memory that it keeps while it has no job.
  virtual void release_idle_gpu() = 0;

  /// Kills its processes without waiting, so that many executors can be torn down at once.
  virtual void kill() = 0;
};

/// What answers an order for which deliver() has thrown.
inline std::vector<Message> refusal_of(const Message& order, const std::exception& error) {
  std::vector<Message> messages{Interrupted{host_name() + ": " + error.what()}};
  if (const auto* start = std::get_if<StartJob>(&order)) {
    messages.push_back(start->probe_only ? Message(ProbeEnded{start->index})
                                         : JobStopped{start->index});
  }
  return messages;
}

}  // namespace packrun
