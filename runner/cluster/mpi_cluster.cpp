#include "runner/cluster/mpi_cluster.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "runner/cluster/host_setup.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/node/cores.h"
#include "runner/node/host_gpus.h"
#include "runner/node/signals.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"

namespace packrun {
namespace {

// MPI has no descriptor to wait on, so it is asked this often.
constexpr std::chrono::microseconds kMpiInterval{1000};

RankHello introduce(const MpiWorld& world, ValidationClient& validator,
                    std::optional<HostDescription> known = std::nullopt) {
  RankHello hello{host_name(), world.host_leader(), allowed_cpus(), cpu_limit()};
  hello.visible_devices = text_variable("CUDA_VISIBLE_DEVICES");
  hello.allocated_gpus = allocated_gpus();
  hello.memory_bytes = memory_limit();
  try {
    hello.description = known ? std::move(*known) : validator.describe_host();
    add_gpu_states(hello.description);
  } catch (const std::exception& error) {
    hello.error = error.what();
  }
  return hello;
}

std::string silence_of(int rank) {
  return fmt::format("rank {} has been silent for {} s", rank, rank_timeout_seconds());
}

/// Passes on messages until `take` has returned true for `count` of them.
void await_answers(MpiWorld& world, size_t count, const auto& take) {
  while (count > 0) {
    for (Envelope& envelope : world.exchange()) {
      count -= take(envelope) ? 1 : 0;
    }
    if (const std::set<int> lost = world.lost_ranks(); !lost.empty()) {
      throw std::runtime_error(silence_of(*lost.begin()));
    }
    std::this_thread::sleep_for(kMpiInterval);
  }
}

/// By rank; that of rank 0 is left empty.
std::vector<RankHello> await_hellos(MpiWorld& world) {
  std::vector<RankHello> ranks(static_cast<size_t>(world.size()));
  await_answers(world, ranks.size() - 1, [&](Envelope& envelope) {
    ranks[envelope.rank] = std::get<RankHello>(std::move(envelope.message));
    return true;
  });
  return ranks;
}

void adopt(const HostSetUp& changes, ValidationClient& validator) {
  adopt_environment(changes);
  validator.release();  // that worker has the environment of before
}

bool can_see(const RunDirectory& directory) {
  // A network file system may be a moment behind, and listing a folder makes it look again.
  constexpr int kTries = 50;
  for (int tries = 0; tries < kTries; ++tries) {
    std::error_code ignored;
    if (std::filesystem::exists(directory.journal(), ignored)) {
      return true;
    }
    for (const std::filesystem::path& folder : {directory.root.parent_path(), directory.root}) {
      const std::filesystem::directory_iterator listing(folder, ignored);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

/// Once a rank exits with a failure, srun -K1 sends the rest SIGTERM and reports the highest
/// status. That of an interruption would have a run that can never start tried again.
int keep_status(int status) {
  catch_stop_signals();
  return status;
}

}  // namespace

void set_up_hosts(MpiWorld& world, ValidationClient& validator, const SetUpHost& setup) {
  const std::vector<RankHello> ranks = await_hellos(world);
  size_t other_hosts = 0;
  for (int rank = 1; rank < world.size(); ++rank) {
    if (ranks[rank].host_leader == rank) {
      world.send(rank, setup);
      ++other_hosts;
    }
  }
  std::map<int, HostSetUp> hosts{{0, run_setup(setup)}};  // the orders leave with the next beat
  await_answers(world, other_hosts, [&](Envelope& envelope) {
    hosts[envelope.rank] = std::get<HostSetUp>(std::move(envelope.message));
    return true;
  });
  for (const auto& [leader, host] : hosts) {
    if (!host.error.empty()) {
      throw SetupError(host.error);
    }
  }
  for (int rank = 1; rank < world.size(); ++rank) {
    world.send(rank, hosts.at(ranks[rank].host_leader));
  }
  adopt(hosts.at(0), validator);
}

std::vector<RankHello> greet_ranks(MpiWorld& world, ValidationClient& validator,
                                   std::optional<HostDescription> known) {
  RankHello own = introduce(world, validator, std::move(known));
  std::vector<RankHello> ranks = await_hellos(world);
  ranks.front() = std::move(own);
  for (const RankHello& rank : ranks) {
    if (!rank.error.empty()) {
      throw SetupError(rank.error);
    }
  }
  return ranks;
}

MpiCluster::MpiCluster(MpiWorld& world, const RunDirectory& directory,
                       std::unique_ptr<WorkerProcess> spare)
    : world_(&world), workers_(directory, 0, std::move(spare)) {
  for (int rank = 1; rank < world.size(); ++rank) {
    world.send(rank, BeginRun{directory.root, users_code(), directory.share});
  }
  await_answers(world, static_cast<size_t>(world.size() - 1), [&](Envelope& envelope) {
    if (std::holds_alternative<BeginRun>(envelope.message)) {
      return true;
    }
    if (const auto& stop = std::get<Interrupted>(envelope.message); !stop.error.empty()) {
      throw SetupError(stop.error);
    }
    held_.push_back(std::move(envelope));
    return false;
  });
}

void MpiCluster::deliver(int rank, const Message& order) {
  if (rank == 0) {
    workers_.deliver(order);
  } else if (!lost_.contains(rank)) {
    world_->send(rank, order);
  } else if (const auto* stop = std::get_if<StopJob>(&order)) {
    held_.push_back({rank, JobStopped{stop->index}});  // its last checkpoint stays
  }
}

std::vector<Envelope> MpiCluster::poll(std::chrono::microseconds timeout) {
  // First, so that it follows all that a lost rank has said.
  const std::set<int> lost = world_->lost_ranks();
  std::vector<Envelope> news = std::exchange(held_, {});
  std::ranges::move(world_->exchange(), std::back_inserter(news));
  for (const int rank : lost) {
    if (lost_.insert(rank).second) {
      std::cerr << "warning: " + silence_of(rank) + ", and is taken for lost\n";
      news.push_back({rank, Interrupted{.is_rank_lost = true}});
    }
  }
  if (world_->size() > 1) {
    timeout = news.empty() ? std::min(timeout, kMpiInterval) : std::chrono::microseconds(0);
  }
  for (Message& message : workers_.poll(timeout)) {
    news.push_back({0, std::move(message)});
  }
  if (const int signal = take_stop_signal()) {
    // First, since the same signal may be what ended a worker.
    news.insert(news.begin(), {0, Interrupted{.signal = signal}});
  }
  return news;
}

double MpiCluster::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void dismiss_ranks(MpiWorld& world, int status) {
  for (int rank = 1; rank < world.size(); ++rank) {
    world.send(rank, EndRun{status});
  }
  world.wait_for_all(keep_status(status));
}

int follow(MpiWorld& world, ValidationClient& validator) {
  world.send(0, introduce(world, validator));
  std::optional<WorkerPool> workers;
  while (true) {
    for (const Envelope& envelope : world.exchange()) {
      if (const auto* end = std::get_if<EndRun>(&envelope.message)) {
        return keep_status(end->status);
      }
      if (const auto* setup = std::get_if<SetUpHost>(&envelope.message)) {
        world.send(0, run_setup(*setup));
      } else if (const auto* changes = std::get_if<HostSetUp>(&envelope.message)) {
        adopt(*changes, validator);
        world.send(0, introduce(world, validator));
      } else if (const auto* begin = std::get_if<BeginRun>(&envelope.message)) {
        const RunDirectory directory{begin->run_directory, begin->share};
        if (!can_see(directory)) {
          world.send(0, Interrupted{fmt::format("{} does not see {}. Choose an --output on a file "
                                                "system that all the nodes share",
                                                host_name(), directory.root.string())});
          continue;
        }
        catch_stop_signals();
        if (begin->users_code) {
          try {
            validator.use_python(*begin->users_code);
          } catch (const SetupError& error) {
            world.send(0, Interrupted{host_name() + ": " + error.what()});
            continue;
          }
        }
        workers.emplace(directory, world.rank(), validator.release());
        world.expect_exchanges();
        world.send(0, *begin);
      } else {
        workers.value().deliver(envelope.message);
      }
    }
    if (!workers) {
      std::this_thread::sleep_for(kMpiInterval);
      continue;
    }
    for (const Message& message : workers->poll(kMpiInterval)) {
      world.send(0, message);
    }
    if (const int signal = take_stop_signal()) {
      world.send(0, Interrupted{.signal = signal});
    }
  }
}

}  // namespace packrun
