#pragma once

#include <vector>

namespace packrun {

/// The CPUs that this process may run on.
std::vector<int> allowed_cpus();

/// How many CPUs it may keep busy: fewer than allowed_cpus() under a container's quota, or in a
/// Slurm allocation that does not bind tasks.
int cpu_limit();

}  // namespace packrun
