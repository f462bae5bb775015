#include "runner/slurm/allocation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <iterator>
#include <sstream>
#include <utility>
#include <vector>

#include "runner/cluster/mpi/launch.h"
#include "runner/slurm/options.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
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

int64_t part_count() {
  return std::max<int64_t>(number_variable("SLURM_HET_SIZE"), 1);
}

/// The plain variable is of the first part of a heterogeneous job.
int64_t node_count() {
  int64_t nodes = 0;
  for (const auto& [name, count] : variables_starting("SLURM_JOB_NUM_NODES_HET_GROUP_")) {
    nodes += number_variable(name.c_str());
  }
  return std::max(nodes, number_variable("SLURM_JOB_NUM_NODES"));
}

bool is_one_task() {
  return node_count() <= 1 && (!has_task_count() || number_variable("SLURM_TASKS_PER_NODE") <= 1);
}

/// What `scontrol show job --details` says of the current job's GPUs.
struct JobGpus {
  bool is_known = false;
  bool were_asked_for = false;
  int64_t in_all = 0;
  std::vector<int64_t> on_nodes;  ///< for each group of like nodes
};

/// In such as "gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2),nic:1".
int64_t gpus_in(const std::string& resources) {
  int64_t count = 0;
  std::istringstream list(resources);
  for (std::string item; std::getline(list, item, ',');) {
    item = item.substr(0, item.find('('));
    if (item.starts_with("gpu:") || item.starts_with("shard:") || item.starts_with("mps:")) {
      count += std::strtoll(&item[item.rfind(':') + 1], nullptr, 10);
    }
  }
  return count;
}

JobGpus job_gpus() {
  const ToolResult shown =
      run_tool({"scontrol", "--details", "show", "job", current_job().value().number},
               std::chrono::seconds(20));
  JobGpus gpus{.is_known =
                   shown.failure.empty() && shown.output.find("JobId=") != std::string::npos};
  std::istringstream words(shown.output);
  for (std::string word; words >> word;) {
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("TresPer")) {
      gpus.were_asked_for |= asks_for_gpus({{"gres", value}});
    } else if (word.starts_with("JOB_GRES=")) {
      gpus.in_all += gpus_in(value);
    } else if (word.starts_with("GRES=")) {
      gpus.on_nodes.push_back(gpus_in(value));
    }
  }
  return gpus;
}

Words srun(const std::string& plugin, const JobGpus& gpus) {
  // --export, since a job's own --export=NONE would hide what its script has set up.
  Words words{"srun", "--mpi=" + plugin, "--kill-on-bad-exit=1", "--export=ALL"};
  if (part_count() > 1) {
    words.push_back(fmt::format("--het-group=0-{}", part_count() - 1));  // or it takes the first
    return words;
  }
  // Before Slurm 23.11, srun does not inherit this.
  if (const int64_t cpus = number_variable("SLURM_CPUS_PER_TASK"); cpus > 0) {
    words.push_back("--cpus-per-task=" + std::to_string(cpus));
  }
  // A step inherits the GPUs that its job asked for, but not those that came with --exclusive.
  if (gpus.in_all > 0 && !gpus.were_asked_for && !gpus.on_nodes.empty()) {
    const auto [least, most] = std::ranges::minmax(gpus.on_nodes);
    words.push_back(least == most ? fmt::format("--gres=gpu:{}", most)
                                  : fmt::format("--gpus={}", gpus.in_all));
  }
  return words;
}

Words launcher(const JobGpus& gpus) {
  std::istringstream chosen(text_variable("PACKRUN_LAUNCHER"));
  if (Words words(std::istream_iterator<std::string>(chosen), {}); !words.empty()) {
    return words;
  }
  const bool has_srun = find_on_path("srun").has_value();
  if (is_one_task()) {
    // Even one process is a step if it can be, since only steps get the notice of a preemption.
    return has_srun ? srun("none", gpus) : Words();
  }
  if (!has_srun && node_count() > 1) {
    throw SetupError(
        "this job has several nodes, but there is no srun to start a rank on each, as inside a "
        "container. Run the script outside it, and give the container's options to srun: "
        "PACKRUN_LAUNCHER='srun --mpi=pmix -K1 --container-image=...'");
  }
  if (const std::optional<std::string> plugin = mpi_plugin()) {
    return srun(*plugin, gpus);
  }
  if (part_count() > 1) {
    throw SetupError(
        "a heterogeneous job needs srun with the plugin for packrun's MPI, which this Slurm lacks");
  }
  Words words{own_mpirun(), "--bind-to", "none"};
  if (!has_task_count() && is_open_mpi()) {
    words.insert(words.end(), {"--map-by", "ppr:1:node"});  // and not a rank for each core
  }
  return words;
}

std::string short_host(const std::string& name) {
  return name.substr(0, name.find('.'));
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
  std::map<std::string, std::string> facts{
      {"slurm_job_id", text_variable("SLURM_JOB_ID")},
      {"slurm_nodes", text_variable("SLURM_JOB_NODELIST")},
      {"slurm_restart_count", current_job() ? std::to_string(restart_count()) : ""}};
  if (const std::string array = text_variable("SLURM_ARRAY_JOB_ID"); !array.empty()) {
    facts["slurm_array_job_id"] = array;
  }
  return facts;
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

StepCommand step_command() {
  const JobGpus gpus = job_gpus();
  // A job that was submitted from a step inherits its binding, to cores that it may not have.
  Words inherited{"SLURM_CPU_BIND"};
  const Words of_gpus{"SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"};
  const auto is_set = [](const std::string& name) { return !text_variable(name.c_str()).empty(); };
  if (gpus.is_known && gpus.in_all == 0 && !gpus.were_asked_for &&
      std::ranges::any_of(of_gpus, is_set)) {
    inherited.insert(inherited.end(), of_gpus.begin(), of_gpus.end());
    inherited.insert(inherited.end(), {"SLURM_GPUS", "CUDA_VISIBLE_DEVICES"});
  }
  return {launcher(gpus), variables_without(inherited)};
}

std::string idle_nodes_warning(size_t hosts) {
  if (!current_job() || std::cmp_greater_equal(hosts, node_count())) {
    return "";
  }
  return fmt::format(
      "warning: this Slurm job has {} nodes, and the run uses only {}. `packrun batch` in place of "
      "`packrun run` starts a rank on each\n",
      node_count(), hosts);
}

bool is_login_node() {
  const std::string named = text_variable("SLURM_CONF");
  const Words files =
      named.empty() ? Words{"/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"} : Words{named};
  // Without one, Slurm's programs would search the network for a controller.
  const auto is_configuration = [](const std::string& file) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(file, ignored);
  };
  if (current_job() || std::ranges::none_of(files, is_configuration)) {
    return false;
  }
  const ToolResult nodes = run_tool({"sinfo", "--noheader", "--all", "--Node", "--format=%N %n"},
                                    std::chrono::seconds(2), variables_without({"SINFO_"}));
  std::istringstream names(nodes.output);
  const std::string host = short_host(host_name());
  for (std::string name; names >> name;) {
    if (short_host(name) == host || name == "localhost") {
      return false;
    }
  }
  return nodes.failure.empty() && !nodes.output.empty();
}

}  // namespace packrun::slurm
