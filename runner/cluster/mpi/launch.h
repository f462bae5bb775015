// What the environment says of how this process was started.
#pragma once

namespace packrun {

/// How many copies of this process a launcher says that it started: 1 if there is no launcher.
/// Throws SetupError if srun started several with no way for them to find each other.
int launched_ranks();

/// Throws the SetupError for `launched` processes that MPI does not see as one job.
[[noreturn]] void refuse_separate_ranks(int launched);

/// How many GPUs Slurm gave this step, or else this batch script, on this host.
int allocated_gpus();

/// What the Slurm job as a whole asked for.
struct GpuRequest {
  bool any = false;
  int for_tasks = 0;  ///< in all, by --gpus-per-task
};

GpuRequest requested_gpus();

}  // namespace packrun
