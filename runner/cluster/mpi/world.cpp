#include "runner/cluster/mpi/world.h"

#include <fmt/format.h>
#include <mpi.h>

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

namespace packrun {
namespace {

constexpr int kTag = 0;
constexpr std::chrono::milliseconds kPause{1};
constexpr int kAbortStatus = 75;
// A file server that fails over holds up a rank's own loop for minutes.
constexpr int64_t kTimeoutsPerStall = 10;

bool is_complete(MPI_Request& request) {
  int complete = 0;
  MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
  return complete != 0;
}

}  // namespace

struct Transfer {
  int rank = 0;
  std::string bytes;
  MPI_Request request = MPI_REQUEST_NULL;
};

struct MpiWorld::Transfers {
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
    // Synchronous, so that a completed send is one that its receiver has taken.
    MPI_Issend(transfer.bytes.data(), static_cast<int>(transfer.bytes.size()), MPI_BYTE, rank, kTag,
               MPI_COMM_WORLD, &transfer.request);
  }
  sending.remove_if([](Transfer& transfer) { return is_complete(transfer.request); });

  while (true) {
    int found = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &found, &handle, &status);
    if (found == 0) {
      break;
    }
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    silences[status.MPI_SOURCE] = 0;
    Transfer& transfer = receiving.emplace_back(
        Transfer{status.MPI_SOURCE, std::string(static_cast<size_t>(size), '\0')});
    MPI_Imrecv(transfer.bytes.data(), size, MPI_BYTE, &handle, &transfer.request);
  }

  // A rank that froze in the middle of a message must not hold up those of the others.
  std::set<int> unfinished;
  receiving.remove_if([&](Transfer& transfer) {
    if (unfinished.contains(transfer.rank) || !is_complete(transfer.request)) {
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
    MPI_Abort(MPI_COMM_WORLD, kAbortStatus);
  }
}

MpiWorld::MpiWorld() {
  const int launched = launched_ranks();
  if (launched == 1) {
    return;
  }
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ != launched) {
    MPI_Finalize();
    refuse_separate_ranks(launched);
  }
  // Host names and SLURM_LOCALID can both mislead; shared memory cannot.
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  MPI_Allreduce(&rank_, &host_leader_, 1, MPI_INT, MPI_MIN, host);
  MPI_Comm_free(&host);
  transfers_ = std::make_unique<Transfers>();
  for (int other = 0; other < size_; ++other) {
    if ((other == 0) != (rank_ == 0)) {
      transfers_->silences[other] = 0;
    }
  }
  if (granted >= MPI_THREAD_SERIALIZED) {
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
    MPI_Finalize();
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
        MPI_Abort(MPI_COMM_WORLD, status);
      }
      lock.unlock();
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
  };
  const auto meet = [&] {
    MPI_Request barrier = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    exchange_until([&] { return is_complete(barrier) && state.receiving.empty(); });
  };
  meet();  // with beats, since a rank may be long in coming
  state.sends_beats = false;
  exchange_until([&] { return state.sending.empty(); });
  meet();  // srun -K1 kills every rank once one exits with a failure, so none may leave early
  lock.unlock();
  state.heart = {};
}

std::string MpiWorld::library_version() const {
  return transfers_ ? mpi_version() : "";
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
