// The calls that packrun makes to MPI. Only the module in module/ is linked to an MPI, so a process
// that was started alone needs none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace packrun {

class MpiLibrary {
 public:
  /// Room for a handle of any MPI.
  using Handle = uint64_t;

  struct Place {
    int rank = 0;
    int size = 1;
    int host_leader = 0;
    bool allows_threads = false;  ///< to call MPI in turn
  };

  struct Arrival {
    int rank = 0;
    int bytes = 0;
    Handle message = 0;
  };

  virtual ~MpiLibrary() = default;

  /// Such as "Open MPI v4.1.4". It and file() need no join().
  virtual std::string version() = 0;
  virtual std::string file() = 0;

  virtual Place join() = 0;
  virtual void leave() = 0;
  /// Ends every rank.
  virtual void abort(int status) = 0;

  virtual std::optional<Arrival> probe() = 0;

  // These start a request, whose bytes must stay where they are until it is complete.
  /// Synchronous, so that a completed send is one that its receiver has taken.
  virtual Handle send(int rank, const std::string& bytes) = 0;
  virtual Handle receive(const Arrival& arrival, char* bytes) = 0;
  virtual Handle barrier() = 0;

  virtual bool is_complete(Handle& request) = 0;
};

/// Loads it at the first call. Throws SetupError if this host lacks the MPI of packrun's build.
MpiLibrary& mpi_library();

}  // namespace packrun
