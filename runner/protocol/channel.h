#pragma once

#include <poll.h>

#include <array>
#include <chrono>
#include <csignal>
#include <span>
#include <string>
#include <vector>

#include "runner/protocol/messages.h"
#include "runner/support/files.h"

namespace packrun {

/// The descriptor on which a worker finds its channel.
inline constexpr int kWorkerChannelDescriptor = 3;

/// These ask a rank to stop. Slurm sends them to every process of a step, so workers ignore them.
inline constexpr std::array kStopSignals{SIGINT, SIGTERM, SIGUSR1};

inline sigset_t stop_signal_set() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : kStopSignals) {
    sigaddset(&signals, signal);
  }
  return signals;
}

/// Messages over a stream socket between a rank and a worker. Nothing here blocks, so neither
/// side can stall the other.
class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}

  /// Queues a message for the next flush() or exchange().
  void send(const Message& message) { encode(message, outgoing_); }

  /// Writes as much of the queue as the socket takes.
  void flush();

  /// Flushes, and returns the messages that have arrived.
  std::vector<Message> exchange();

  /// True once exchange() has read all that the other side will ever send.
  bool is_closed() const { return closed_; }

  /// What to wait for before the next exchange().
  pollfd readiness() const;

 private:
  FileDescriptor socket_;
  std::string incoming_;
  std::string outgoing_;
  bool closed_ = false;
};

/// Returns when a descriptor is ready, a signal arrives or the time is up.
void wait_for(std::span<pollfd> descriptors, std::chrono::microseconds timeout);

}  // namespace packrun
