#include "runner/cluster/mpi/world.h"

#include <mpi.h>

#include <list>
#include <map>
#include <thread>

#include "runner/cluster/mpi/launch.h"

namespace packrun {
namespace {

constexpr int kTag = 0;
constexpr std::chrono::milliseconds kPause{1};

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
  std::map<int, std::string> queued;
  std::list<Transfer> sending;
  std::list<Transfer> receiving;
};

MpiWorld::MpiWorld() {
  const int launched = launched_ranks();
  if (launched == 1) {
    return;
  }
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted);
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
}

MpiWorld::~MpiWorld() {
  if (!transfers_) {
    return;
  }
  const auto exchange_until = [&](const auto& done) {
    for (exchange(); !done(); exchange()) {
      std::this_thread::sleep_for(kPause);
    }
  };
  exchange_until([&] { return transfers_->sending.empty(); });
  // srun -K1 kills every rank once one exits with a failure, so none may leave early.
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
  exchange_until([&] { return is_complete(barrier) && transfers_->receiving.empty(); });
  MPI_Finalize();
}

std::string MpiWorld::library_version() const {
  return transfers_ ? mpi_version() : "";
}

void MpiWorld::send(int rank, const Message& message) {
  encode(message, transfers_->queued[rank]);
}

std::vector<Envelope> MpiWorld::exchange() {
  if (!transfers_) {
    return {};
  }
  for (auto& [rank, bytes] : transfers_->queued) {
    Transfer& transfer = transfers_->sending.emplace_back(Transfer{rank, std::move(bytes)});
    // Synchronous, so that a completed send is one that its receiver has taken.
    MPI_Issend(transfer.bytes.data(), static_cast<int>(transfer.bytes.size()), MPI_BYTE, rank, kTag,
               MPI_COMM_WORLD, &transfer.request);
  }
  transfers_->queued.clear();
  transfers_->sending.remove_if([](Transfer& transfer) { return is_complete(transfer.request); });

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
    Transfer& transfer = transfers_->receiving.emplace_back(
        Transfer{status.MPI_SOURCE, std::string(static_cast<size_t>(size), '\0')});
    MPI_Imrecv(transfer.bytes.data(), size, MPI_BYTE, &handle, &transfer.request);
  }

  std::vector<Envelope> envelopes;
  std::list<Transfer>& receiving = transfers_->receiving;
  for (; !receiving.empty() && is_complete(receiving.front().request); receiving.pop_front()) {
    for (Message& message : decode(receiving.front().bytes)) {
      envelopes.push_back({receiving.front().rank, std::move(message)});
    }
  }
  return envelopes;
}

}  // namespace packrun
