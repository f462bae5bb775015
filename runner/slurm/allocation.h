// The Slurm job that this process runs in, and how it starts its ranks.
#pragma once

#include <map>
#include <optional>
#include <ostream>
#include <string>

#include "runner/slurm/queue.h"

namespace packrun::slurm {

/// None outside Slurm.
std::optional<JobId> current_job();

/// How often it has been requeued.
int restart_count();

/// For the record of a launch. The values are empty outside Slurm.
std::map<std::string, std::string> provenance();

/// From now until a run should begin to save its jobs, so that it is done before the time limit.
/// None if there is no limit, or, with a warning, if Slurm does not tell.
std::optional<double> seconds_to_work(std::ostream& warnings);

/// The value of `srun --mpi` that suits this build's MPI. None if this Slurm lacks it.
std::optional<std::string> mpi_plugin();

struct StepCommand {
  /// The words to put before `packrun run`, for a rank in each task of the current job. Each such
  /// launcher passes on the signals that it gets. There are none for one task without srun.
  Words launcher;
  Variables environment;
};

/// Throws SetupError if there is no way to start the tasks.
StepCommand step_command();

/// A warning if the current job has more nodes than the `hosts` that a run uses; otherwise empty.
std::string idle_nodes_warning(size_t hosts);

/// Whether this host belongs to a Slurm cluster and is none of its compute nodes.
bool is_login_node();

}  // namespace packrun::slurm
