#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runner/protocol/messages.h"

namespace packrun {

/// The ranks of a run. A process that was started alone is the only one, and never initialises
/// MPI, which would take up to a second. Nothing here waits in MPI, where waiting burns a core.
/// A thread tells the other side every second that this process is alive.
class MpiWorld {
 public:
  /// Throws SetupError for a launch whose ranks cannot find each other.
  MpiWorld();
  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;
  /// Calls wait_for_all(), if nobody has.
  ~MpiWorld();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// The lowest rank on this host.
  int host_leader() const { return host_leader_; }
  /// Empty for a process that was started alone.
  std::string library_version() const;

  /// Queues a message for the next exchange(), which sends a rank's messages as one.
  void send(int rank, const Message& message);

  /// Returns the messages that have arrived, in the order in which each rank sent them.
  std::vector<Envelope> exchange();

  /// On rank 0: those that have been silent for rank_timeout_seconds(). Nothing more comes from
  /// them. Any other rank ends them all if rank 0 falls silent.
  std::set<int> lost_ranks() const;

  /// From now on this rank falls silent if it stops calling exchange(), as on a hung disk or
  /// driver.
  void expect_exchanges();

  /// Delivers what was sent and waits for the other ranks. If one is lost, it ends them all with
  /// `status` instead, and does not return.
  void wait_for_all(int status);

 private:
  struct Transfers;

  int rank_ = 0;
  int size_ = 1;
  int host_leader_ = 0;
  std::unique_ptr<Transfers> transfers_;  ///< null without MPI
};

}  // namespace packrun
