#pragma once

#include <filesystem>
#include <optional>
#include <ostream>

#include "runner/slurm/queue.h"

namespace packrun::slurm {

/// Waits until the job is over, through any requeues, and meanwhile copies what it adds to `log`
/// into `out`. None if Slurm forgot the job before its end was seen.
std::optional<JobStatus> watch(const JobId& job, const std::optional<std::filesystem::path>& log,
                               std::ostream& out);

}  // namespace packrun::slurm
