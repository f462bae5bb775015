#include "runner/cluster/mpi_cluster.h"

#include <optional>
#include <thread>

#include "runner/cluster/mpi/launch.h"
#include "runner/node/cores.h"
#include "runner/node/signals.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"

namespace packrun {
namespace {

// MPI has no descriptor to wait on, so it is asked this often.
constexpr std::chrono::microseconds kMpiInterval{1000};

RankHello introduce(const MpiWorld& world, ValidationClient& validator) {
  RankHello hello{host_name(), world.host_leader(), allowed_cpus(), cpu_limit()};
  hello.visible_devices = text_variable("CUDA_VISIBLE_DEVICES");
  hello.allocated_gpus = allocated_gpus();
  try {
    hello.description = validator.describe_host();
  } catch (const std::exception& error) {
    hello.error = error.what();
  }
  return hello;
}

}  // namespace

std::vector<RankHello> greet_ranks(MpiWorld& world, ValidationClient& validator) {
  std::vector<RankHello> ranks(static_cast<size_t>(world.size()));
  ranks.front() = introduce(world, validator);
  for (int missing = world.size() - 1; missing > 0; std::this_thread::sleep_for(kMpiInterval)) {
    for (Envelope& envelope : world.exchange()) {
      ranks[envelope.rank] = std::get<RankHello>(std::move(envelope.message));
      --missing;
    }
  }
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
    world.send(rank, BeginRun{directory.root});
  }
}

void MpiCluster::deliver(int rank, const Message& order) {
  if (rank == 0) {
    workers_.deliver(order);
  } else {
    world_->send(rank, order);
  }
}

std::vector<Envelope> MpiCluster::poll(std::chrono::microseconds timeout) {
  std::vector<Envelope> news = world_->exchange();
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
}

int follow(MpiWorld& world, ValidationClient& validator) {
  world.send(0, introduce(world, validator));
  std::optional<WorkerPool> workers;
  while (true) {
    for (const Envelope& envelope : world.exchange()) {
      if (const auto* end = std::get_if<EndRun>(&envelope.message)) {
        return end->status;
      }
      if (const auto* begin = std::get_if<BeginRun>(&envelope.message)) {
        catch_stop_signals();
        workers.emplace(RunDirectory{begin->run_directory}, world.rank(), validator.release());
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
