// How this process was started, and the MPI that it was built with. None of this initialises MPI.
#pragma once

#include <cstdint>
#include <string>

namespace packrun {

/// How many copies of this process a launcher says that it started: 1 if there is no launcher.
/// Throws SetupError if srun started several with no way for them to find each other.
int launched_ranks();

/// Throws the SetupError for `launched` processes that MPI does not see as one job.
[[noreturn]] void refuse_separate_ranks(int launched);

/// How long a rank may be silent before it is taken for lost: $PACKRUN_RANK_TIMEOUT, or 30.
int64_t rank_timeout_seconds();

/// How many GPUs Slurm gave this step, or else this batch script, on this host.
int allocated_gpus();

/// What the Slurm job as a whole asked for.
struct GpuRequest {
  bool any = false;
  int for_tasks = 0;  ///< in all, by --gpus-per-task
};

GpuRequest requested_gpus();

/// Unasked, Open MPI's mpirun ties a rank, and so all its workers, to one core or socket. This
/// gives the rank the launcher's own cores, which the ranks of a host then divide. A binding that
/// the user asked for stays. Call it before any worker or thread starts.
void undo_default_binding();

// These three load MPI, and throw SetupError if there is none.

/// Such as "Open MPI v4.1.4".
std::string mpi_version();

bool is_open_mpi();

/// The launcher that belongs to this MPI.
std::string own_mpirun();

}  // namespace packrun
