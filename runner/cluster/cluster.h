#pragma once

#include <chrono>
#include <vector>

#include "runner/protocol/messages.h"

namespace packrun {

/// Whatever runs the coordinator's jobs.
class Cluster {
 public:
  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  virtual ~Cluster() = default;

  /// Takes StartJob, PreloadJob and StopJob.
  virtual void deliver(int rank, const Message& order) = 0;

  /// Waits up to `timeout` for news of jobs, or for Interrupted.
  virtual std::vector<Envelope> poll(std::chrono::microseconds timeout) = 0;

  /// Seconds since some fixed moment.
  virtual double now() const = 0;
};

}  // namespace packrun
