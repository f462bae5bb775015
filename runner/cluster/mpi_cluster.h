// The cluster that real ranks make: rank 0 leads, and the others follow.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "runner/cluster/cluster.h"
#include "runner/cluster/mpi/world.h"
#include "runner/node/validation_client.h"
#include "runner/node/worker_pool.h"

namespace packrun {

/// On rank 0, before greet_ranks(): runs the script once on each host, and gives every rank there
/// its environment and a new worker. Throws SetupError if it fails.
void set_up_hosts(MpiWorld& world, ValidationClient& validator, const SetUpHost& setup);

/// On rank 0: what each rank has, in order. Throws SetupError if one cannot work. If its own
/// host is `known`, it asks no worker.
std::vector<RankHello> greet_ranks(MpiWorld& world, ValidationClient& validator,
                                   std::optional<HostDescription> known = std::nullopt);

/// On rank 0: its own workers, and those of the other ranks through MPI.
class MpiCluster final : public Cluster {
 public:
  /// Throws SetupError if a rank does not see the directory.
  MpiCluster(MpiWorld& world, const RunDirectory& directory, std::unique_ptr<WorkerProcess> spare);

  void deliver(int rank, const Message& order) override;
  std::vector<Envelope> poll(std::chrono::microseconds timeout) override;
  double now() const override;

 private:
  MpiWorld* world_;
  WorkerPool workers_;
  std::set<int> lost_;
  std::vector<Envelope> held_;  ///< for the next poll()
};

/// On rank 0, however the run ended: the other ranks exit with `status`. It waits for them.
void dismiss_ranks(MpiWorld& world, int status);

/// On every other rank: works for rank 0 until it is dismissed, and returns the exit status.
int follow(MpiWorld& world, ValidationClient& validator);

}  // namespace packrun
