#include "runner/slurm/queue.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <sstream>
#include <thread>
#include <utility>

#include "runner/slurm/options.h"
#include "runner/support/errors.h"

namespace packrun::slurm {
namespace {

using namespace std::chrono_literals;

constexpr auto kPatience = 20s;
constexpr auto kSubmitPatience = 600s;  // sbatch keeps trying while the queue is full

/// None for such as "N/A".
std::optional<int64_t> number_in(const std::string& text) {
  int64_t number = 0;
  const bool is_number =
      std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

/// Some versions print STATUS:SIGNAL, and others what wait() gave.
int exit_status_in(const std::string& text) {
  const auto number = static_cast<int>(number_in(text).value_or(0));
  return text.find(':') != std::string::npos ? number : WEXITSTATUS(number);
}

/// A site's wrapper may print a banner first.
std::istringstream last_line(const std::string& text) {
  return std::istringstream(text.substr(text.rfind('\n') + 1));
}

/// The job inherits it.
Variables submission_environment() {
  Variables variables = variables_without(
      {"PMI_", "PMIX_", "OMPI_COMM_", "CUDA_MPS_", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES"});
  // The script has what is wanted of these, and they would win over it.
  for (const auto& [option, variable] : option_variables()) {
    variables.erase(variable);
  }
  // It names this host's GPUs. An empty one hides them all, and Slurm replaces it if it gives any.
  if (!text_variable("CUDA_VISIBLE_DEVICES").empty()) {
    variables.erase("CUDA_VISIBLE_DEVICES");
  }
  // Submitted from inside a job, the new one would inherit that one's shape.
  if (variables.contains("SLURM_JOB_ID")) {
    const Words kept{"SLURM_ACCOUNT", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_QOS"};
    std::erase_if(variables, [&](const auto& variable) {
      const std::string& name = variable.first;
      return (name.starts_with("SLURM") || name == "SRUN_CPUS_PER_TASK") &&
             std::ranges::count(kept, name) == 0;
    });
  }
  return variables;
}

using Clock = std::chrono::steady_clock;

// The controller serves a whole cluster, so it is asked ever less often.
constexpr Clock::duration kShortestPause = 500ms;
constexpr Clock::duration kLongestPause = 30s;
constexpr int kAgePerPause = 20;

}  // namespace

bool JobStatus::is_over() const {
  constexpr std::array kFinal{"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                              "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return std::ranges::count(kFinal, state) > 0;
}

JobId submit(const Words& arguments) {
  Words command{"sbatch", "--parsable"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const ToolResult result = run_tool(command, kSubmitPatience, submission_environment());
  if (!result.failure.empty()) {
    throw SetupError("the job was not submitted:\n" + result.failure);
  }
  std::istringstream line = last_line(result.output);
  JobId job;
  std::getline(line, job.number, ';');
  std::getline(line, job.cluster);
  job.number.erase(0, job.number.rfind(' ') + 1);  // from a wrapper that ignores --parsable
  if (!number_in(job.number)) {
    throw SetupError("sbatch gave no job id, so look in squeue. It printed: " + result.output);
  }
  return job;
}

std::optional<JobStatus> status_of(const JobId& job) {
  std::vector<JobStatus> all = statuses_of(job);
  return all.empty() ? std::nullopt : std::optional(std::move(all.front()));
}

std::vector<JobStatus> statuses_of(const JobId& job) {
  const std::string format =
      "State:|,EndTime:|,PreemptTime:|,RestartCnt:|,exit_code:|,Reason:|,JobArrayID:|,JobID:|";
  Words command{"squeue",
                "--noheader",
                "--all",
                "--states=all",
                "--array",
                "--jobs=" + job.number,
                "--Format=" + format};
  if (!job.cluster.empty()) {
    command.push_back("--clusters=" + job.cluster);
  }
  // Those are the user's own filters, which could hide the job.
  Variables environment = variables_without({"SQUEUE_"});
  environment["SLURM_TIME_FORMAT"] = "%s";
  const ToolResult result = run_tool(command, kPatience, std::move(environment));
  if (!result.failure.empty() && result.failure.find("Invalid job id") == std::string::npos) {
    throw SetupError(result.failure);
  }
  std::vector<JobStatus> all;
  std::istringstream lines(result.output);
  for (std::string text; std::getline(lines, text);) {
    std::istringstream line(text);
    std::array<std::string, 8> fields;
    for (std::string& field : fields) {
      std::getline(line, field, '|');
    }
    if (line) {  // and no banner of a site's wrapper
      all.push_back({.state = fields[0],
                     .reason = fields[5],
                     .end_time = number_in(fields[1]),
                     .preempt_time = number_in(fields[2]),
                     .restarts = static_cast<int>(number_in(fields[3]).value_or(0)),
                     .exit_status = exit_status_in(fields[4]),
                     .number = fields[6],
                     .own_number = fields[7]});
    }
  }
  return all;
}

void cancel(const JobId& job) {
  Words command{"scancel", job.number};
  if (!job.cluster.empty()) {
    command.insert(command.begin() + 1, "--clusters=" + job.cluster);
  }
  // Those are filters too, and one makes it ask.
  const ToolResult result = run_tool(command, kPatience, variables_without({"SCANCEL_"}));
  if (!result.failure.empty()) {
    throw SetupError(result.failure);
  }
}

void requeue(const JobId& job, bool even_if_ended) {
  const ToolResult result =
      run_tool(even_if_ended ? Words{"scontrol", "requeue", job.number}
                             : Words{"scontrol", "requeue", "Incomplete", job.number},
               kPatience);
  if (!result.failure.empty()) {
    throw SetupError(result.failure);
  }
}

std::vector<JobStatus> watch(const JobId& job, const std::function<void()>& meanwhile,
                             std::ostream& warnings) {
  std::map<std::string, JobStatus> seen;  // Slurm forgets a task some minutes after its end
  const Clock::time_point start = Clock::now();
  Clock::time_point next_question = start;
  std::string last_failure;
  while (true) {
    std::this_thread::sleep_for(kShortestPause);
    meanwhile();
    const Clock::time_point now = Clock::now();
    if (now < next_question) {
      continue;
    }
    next_question = now + std::min((now - start) / kAgePerPause, kLongestPause);
    try {
      const std::vector<JobStatus> present = statuses_of(job);
      for (const JobStatus& status : present) {
        seen[status.number] = status;
      }
      if (std::ranges::all_of(present, &JobStatus::is_over)) {
        meanwhile();
        std::vector<JobStatus> all;
        all.reserve(seen.size());
        for (auto& [number, status] : seen) {
          all.push_back(std::move(status));
        }
        return all;
      }
    } catch (const SetupError& error) {
      // Jobs go on while the controller restarts.
      if (std::exchange(last_failure, error.what()) != error.what()) {
        warnings << "warning: still waiting, but Slurm does not answer: " + last_failure + '\n';
      }
    }
  }
}

}  // namespace packrun::slurm
