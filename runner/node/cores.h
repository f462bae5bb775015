#pragma once

#include <cstdint>
#include <vector>

namespace packrun {

/// The CPUs that this process may run on.
std::vector<int> allowed_cpus();

/// How many CPUs it may keep busy: fewer than allowed_cpus() under a container's quota, in a
/// Slurm allocation that does not bind tasks, or by $PACKRUN_CORES.
int cpu_limit();

/// The host's memory that is free, or less under a container's or an allocation's limit.
int64_t memory_limit();

}  // namespace packrun
