#include "runner/node/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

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
  for (const char* name : {"SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "PACKRUN_CORES"}) {
    if (const int64_t count = number_variable(name); count > 0) {
      limit = std::min(limit, count);
    }
  }
  return static_cast<int>(std::max<int64_t>(limit, 1));
}

int64_t memory_limit() {
  constexpr int64_t kMebibyte = 1 << 20;
  int64_t limit = 0;
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word && limit == 0;) {
    if (int64_t kibibytes = 0; word == "MemAvailable:" && file >> kibibytes) {
      limit = kibibytes * 1024;
    }
  }
  int64_t quota = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> quota;
  for (const int64_t bytes :
       {quota, number_variable("SLURM_MEM_PER_NODE") * kMebibyte,
        number_variable("SLURM_MEM_PER_CPU") * number_variable("SLURM_CPUS_ON_NODE") * kMebibyte}) {
    limit = bytes > 0 ? std::min(limit, bytes) : limit;
  }
  return limit;
}

}  // namespace packrun
