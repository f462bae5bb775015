// How a batch job starts its ranks.
#pragma once

#include <optional>
#include <string>

#include "runner/slurm/tool.h"

namespace packrun::slurm {

/// The value of `srun --mpi` that suits this build's MPI. None if this Slurm lacks it.
std::optional<std::string> mpi_plugin();

/// The words to put before `packrun run`, for a rank in each task of the current job. Each such
/// launcher passes on the signals that it gets.
Words launcher();

}  // namespace packrun::slurm
