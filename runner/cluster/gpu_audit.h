// Whether a run has the GPUs that it was meant to have.
#pragma once

#include <vector>

#include "runner/cluster/mpi/launch.h"
#include "runner/protocol/messages.h"

namespace packrun {

/// Compares what the ranks see with what Slurm gave and CUDA_VISIBLE_DEVICES names. It is an error
/// if a host would fall back on its CPU, or if allocated GPUs are missing and the user did not hide
/// them. There is at most one issue for a host.
std::vector<SettingIssue> audit_gpus(const std::vector<RankHello>& ranks,
                                     const GpuRequest& request);

/// Advice for a host that has GPUs, none of which its worker finds.
std::string how_to_reach_gpus(const HostDescription& host);

}  // namespace packrun
