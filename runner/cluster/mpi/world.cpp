#include "runner/cluster/mpi/world.h"

#include <fmt/format.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <iostream>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "runner/cluster/mpi/launch.h"
#include "runner/cluster/mpi/library.h"

namespace packrun {
namespace {

constexpr std::chrono::milliseconds kPause{1};
constexpr int kAbortStatus = 75;
// A file server that fails over holds up a rank's own loop for minutes.
constexpr int64_t kTimeoutsPerStall = 10;

}  // namespace

struct Transfer {
  int rank = 0;
  std::string bytes;
  MpiLibrary::Handle request = 0;
};

struct MpiWorld::Transfers {
  MpiLibrary* mpi = &mpi_library();
  std::mutex mutex;  ///< for all of this, and for MPI
  std::map<int, std::string> queued;
  std::list<Transfer> sending;
  std::list<Transfer> receiving;
  std::vector<Envelope> arrived;
  // Time is counted in beats, so that none passes while the whole job is suspended.
  std::map<int, int64_t> silences;  ///< of the ranks that this one talks to
  std::optional<int64_t> stall;     ///< since the last exchange, once they are expected
  std::set<int> lost;
  bool sends_beats = true;
  bool has_waited = false;
  std::jthread heart;

  void move_messages();
  void beat(int own_rank);
};

void MpiWorld::Transfers::move_messages() {
  for (auto& [rank, bytes] : std::exchange(queued, {})) {
    if (lost.contains(rank)) {
      continue;
    }
    Transfer& transfer = sending.emplace_back(Transfer{rank, std::move(bytes)});
    transfer.request = mpi->send(rank, transfer.bytes);
  }
  sending.remove_if([&](Transfer& transfer) { return mpi->is_complete(transfer.request); });

  while (const std::optional<MpiLibrary::Arrival> arrival = mpi->probe()) {
    silences[arrival->rank] = 0;
    Transfer& transfer = receiving.emplace_back(
        Transfer{arrival->rank, std::string(static_cast<size_t>(arrival->bytes), '\0')});
    transfer.request = mpi->receive(*arrival, transfer.bytes.data());
  }

  // A rank that froze in the middle of a message must not hold up those of the others.
  std::set<int> unfinished;
  receiving.remove_if([&](Transfer& transfer) {
    if (unfinished.contains(transfer.rank) || !mpi->is_complete(transfer.request)) {
      unfinished.insert(transfer.rank);
      return false;
    }
    for (Message& message : decode(transfer.bytes)) {
      if (!lost.contains(transfer.rank)) {
        arrived.push_back({transfer.rank, std::move(message)});
      }
    }
    return true;
  });
}

void MpiWorld::Transfers::beat(int own_rank) {
  const int64_t timeout = rank_timeout_seconds();
  const bool has_stalled = stall && ++*stall > timeout * kTimeoutsPerStall;
  for (auto& [rank, silence] : silences) {
    ++silence;
    if (sends_beats && !has_stalled) {
      queued.try_emplace(rank);  // a message of no bytes
    }
  }
  // MPI moves only while it is called, and a new connection takes several calls.
  for (int round = 0; round < 10; ++round) {
    move_messages();
  }
  for (const auto& [rank, silence] : silences) {
    if (silence > timeout) {
      lost.insert(rank);
    }
  }
  if (own_rank != 0 && !lost.empty()) {
    std::cerr << fmt::format("Rank 0 has been silent for {} s, so rank {} ends the run.\n", timeout,
                             own_rank);
    mpi->abort(kAbortStatus);
  }
}

MpiWorld::MpiWorld() {
  const int launched = launched_ranks();
  if (launched == 1) {
    return;
  }
  const MpiLibrary::Place place = mpi_library().join();
  if (place.size != launched) {
    mpi_library().leave();
    refuse_separate_ranks(launched);
  }
  rank_ = place.rank;
  size_ = place.size;
  host_leader_ = place.host_leader;
  transfers_ = std::make_unique<Transfers>();
  for (int other = 0; other < size_; ++other) {
    if ((other == 0) != (rank_ == 0)) {
      transfers_->silences[other] = 0;
    }
  }
  if (place.allows_threads) {
    transfers_->heart = std::jthread([this](const std::stop_token& stop) {
      std::unique_lock lock(transfers_->mutex);
      std::condition_variable_any pause;
      const auto is_stopped = [&] { return stop.stop_requested(); };
      while (!pause.wait_for(lock, stop, std::chrono::seconds(1), is_stopped)) {
        transfers_->beat(rank_);
      }
    });
  }
}

MpiWorld::~MpiWorld() {
  if (transfers_) {
    wait_for_all(kAbortStatus);
    transfers_->mpi->leave();
  }
}

void MpiWorld::wait_for_all(int status) {
  if (!transfers_ || std::exchange(transfers_->has_waited, true)) {
    return;
  }
  Transfers& state = *transfers_;
  std::unique_lock lock(state.mutex);
  state.stall.reset();
  const auto exchange_until = [&](const auto& done) {
    for (state.move_messages(); !done(); state.move_messages()) {
      if (!state.lost.empty()) {
        state.mpi->abort(status);
      }
      lock.unlock();
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
  };
  const auto meet = [&] {
    MpiLibrary::Handle barrier = state.mpi->barrier();
    exchange_until([&] { return state.mpi->is_complete(barrier) && state.receiving.empty(); });
  };
  meet();  // with beats, since a rank may be long in coming
  state.sends_beats = false;
  exchange_until([&] { return state.sending.empty(); });
  meet();  // srun -K1 kills every rank once one exits with a failure, so none may leave early
  lock.unlock();
  state.heart = {};
}

std::string MpiWorld::library_version() const {
  return transfers_ ? transfers_->mpi->version() : "";
}

void MpiWorld::send(int rank, const Message& message) {
  const std::scoped_lock lock(transfers_->mutex);
  encode(message, transfers_->queued[rank]);
}

std::vector<Envelope> MpiWorld::exchange() {
  if (!transfers_) {
    return {};
  }
  const std::scoped_lock lock(transfers_->mutex);
  if (transfers_->stall) {
    transfers_->stall = 0;
  }
  transfers_->move_messages();
  return std::exchange(transfers_->arrived, {});
}

std::set<int> MpiWorld::lost_ranks() const {
  if (!transfers_) {
    return {};
  }
  const std::scoped_lock lock(transfers_->mutex);
  return transfers_->lost;
}

void MpiWorld::expect_exchanges() {
  const std::scoped_lock lock(transfers_->mutex);
  transfers_->stall = 0;
}

}  // namespace packrun
