// libpackrun-mpi.so: the one file that is compiled against an MPI.
#include <dlfcn.h>
#include <mpi.h>

#include <array>

#include "runner/cluster/mpi/library.h"

namespace packrun {
namespace {

constexpr int kTag = 0;

/// MPI's handles are pointers in Open MPI, and numbers in MPICH.
template <typename Own>
MpiLibrary::Handle to_handle(Own own) {
  return (MpiLibrary::Handle)own;
}

template <typename Own>
Own from_handle(MpiLibrary::Handle handle) {
  return (Own)handle;  // NOLINT(performance-no-int-to-ptr)
}

class LinkedMpi final : public MpiLibrary {
 public:
  std::string version() override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string whole = text.data();
    return whole.substr(0, whole.find_first_of(",\n"));
  }

  std::string file() override {
    Dl_info found{};
    ::dladdr(reinterpret_cast<const void*>(&PMPI_Init_thread), &found);
    return found.dli_fname;
  }

  Place join() override {
    Place place;
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
    place.allows_threads = granted >= MPI_THREAD_SERIALIZED;
    MPI_Comm_rank(MPI_COMM_WORLD, &place.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place.size);
    // Host names and SLURM_LOCALID can both mislead; shared memory cannot.
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, place.rank, MPI_INFO_NULL, &host);
    MPI_Allreduce(&place.rank, &place.host_leader, 1, MPI_INT, MPI_MIN, host);
    MPI_Comm_free(&host);
    return place;
  }

  void leave() override { MPI_Finalize(); }

  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

  std::optional<Arrival> probe() override {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, kTag, MPI_COMM_WORLD, &found, &message, &status);
    if (found == 0) {
      return std::nullopt;
    }
    Arrival arrival{.rank = status.MPI_SOURCE, .message = to_handle(message)};
    MPI_Get_count(&status, MPI_BYTE, &arrival.bytes);
    return arrival;
  }

  Handle send(int rank, const std::string& bytes) override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Issend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, rank, kTag, MPI_COMM_WORLD,
               &request);
    return to_handle(request);
  }

  Handle receive(const Arrival& arrival, char* bytes) override {
    MPI_Request request = MPI_REQUEST_NULL;
    auto message = from_handle<MPI_Message>(arrival.message);
    MPI_Imrecv(bytes, arrival.bytes, MPI_BYTE, &message, &request);
    return to_handle(request);
  }

  Handle barrier() override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    return to_handle(request);
  }

  bool is_complete(Handle& request) override {
    auto own = from_handle<MPI_Request>(request);
    int complete = 0;
    MPI_Test(&own, &complete, MPI_STATUS_IGNORE);
    request = to_handle(own);
    return complete != 0;
  }
};

}  // namespace
}  // namespace packrun

extern "C" [[gnu::visibility("default")]] packrun::MpiLibrary* packrun_mpi_library() {
  static packrun::LinkedMpi library;
  return &library;
}
