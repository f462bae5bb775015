#include "runner/node/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "runner/support/environment.h"

namespace packrun {

std::vector<int> allowed_cpus() {
  cpu_set_t set;
  if (::sched_getaffinity(0, sizeof set, &set) != 0) {
    return {0};
  }
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) {
      cpus.push_back(cpu);
    }
  }
  return cpus;
}

int cpu_limit() {
  int64_t limit = std::ssize(allowed_cpus());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    limit = std::min(limit, (quota + period - 1) / period);
  }
  for (const char* name : {"SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"}) {
    if (const int64_t count = number_variable(name); count > 0) {
      limit = std::min(limit, count);
    }
  }
  return static_cast<int>(std::max<int64_t>(limit, 1));
}

}  // namespace packrun
