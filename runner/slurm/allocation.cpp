#include "runner/slurm/allocation.h"

#include <algorithm>
#include <ctime>
#include <iterator>
#include <sstream>

#include "runner/cluster/mpi/launch.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/text/printable.h"

namespace packrun::slurm {
namespace {

constexpr double kSecondsToSave = 60;
constexpr double kLargestShareToSave = 0.25;  // so that a short allocation does some work

std::optional<int64_t> end_time(const JobId& job, std::ostream& warnings) {
  // From Slurm 23.02. It is not updated when a limit is raised, so it can lie in the past.
  if (const int64_t end = number_variable("SLURM_JOB_END_TIME"); end > std::time(nullptr)) {
    return end;
  }
  try {
    return status_of(job).value_or(JobStatus{}).end_time;
  } catch (const SetupError& error) {
    warnings << "warning: the time limit is unknown, so only a signal will stop this run early: " +
                    printable(error.what()) + '\n';
    return std::nullopt;
  }
}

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

std::optional<JobId> current_job() {
  const std::string number = text_variable("SLURM_JOB_ID");
  if (number.empty()) {
    return std::nullopt;
  }
  // One task of an array has the number of the whole array.
  const std::string task = text_variable("SLURM_ARRAY_TASK_ID");
  return JobId{task.empty() ? number : text_variable("SLURM_ARRAY_JOB_ID") + '_' + task};
}

int restart_count() {
  return static_cast<int>(number_variable("SLURM_RESTART_COUNT"));
}

std::map<std::string, std::string> provenance() {
  return {{"slurm_job_id", text_variable("SLURM_JOB_ID")},
          {"slurm_nodes", text_variable("SLURM_JOB_NODELIST")},
          {"slurm_restart_count", current_job() ? std::to_string(restart_count()) : ""}};
}

std::optional<double> seconds_to_work(std::ostream& warnings) {
  const std::optional<JobId> job = current_job();
  const std::optional<int64_t> end = job ? end_time(*job, warnings) : std::nullopt;
  const double left = end ? std::difftime(*end, std::time(nullptr)) : 0;
  if (left <= 0) {
    return std::nullopt;  // a site may let jobs run over their limit
  }
  return left - std::min(kSecondsToSave, left * kLargestShareToSave);
}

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
