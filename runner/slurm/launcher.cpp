#include "runner/slurm/launcher.h"

#include <iterator>
#include <sstream>

#include "runner/cluster/mpi/library.h"
#include "runner/support/environment.h"

namespace packrun::slurm {
namespace {

bool has_task_count() {
  return !variables_starting("SLURM_NTASKS").empty();
}

bool is_one_task() {
  return number_variable("SLURM_JOB_NUM_NODES") <= 1 &&
         (!has_task_count() || number_variable("SLURM_TASKS_PER_NODE") <= 1);
}

Words srun(const std::string& plugin) {
  // --export, since a job's own --export=NONE would hide what its script has set up.
  Words words{"srun", "--mpi=" + plugin, "--kill-on-bad-exit=1", "--export=ALL"};
  // Before Slurm 23.11, srun does not inherit this.
  if (const int64_t cpus = number_variable("SLURM_CPUS_PER_TASK"); cpus > 0) {
    words.push_back("--cpus-per-task=" + std::to_string(cpus));
  }
  return words;
}

}  // namespace

std::optional<std::string> mpi_plugin() {
  const std::string plugin = is_open_mpi() ? "pmix" : "pmi2";
  const ToolResult list = run_tool({"srun", "--mpi=list"}, std::chrono::seconds(20));
  const bool is_listed = (list.output + list.errors).find(plugin) != std::string::npos;
  return list.failure.empty() && is_listed ? std::optional(plugin) : std::nullopt;
}

Words launcher() {
  std::istringstream chosen(text_variable("PACKRUN_LAUNCHER"));
  if (Words words(std::istream_iterator<std::string>(chosen), {}); !words.empty()) {
    return words;
  }
  if (is_one_task()) {
    // Even one process is a step, since only steps get the notice of a preemption.
    return srun("none");
  }
  if (const std::optional<std::string> plugin = mpi_plugin()) {
    return srun(*plugin);
  }
  Words words{own_mpirun(), "--bind-to", "none"};
  if (!has_task_count() && is_open_mpi()) {
    words.insert(words.end(), {"--map-by", "ppr:1:node"});  // and not a rank for each core
  }
  return words;
}

}  // namespace packrun::slurm
