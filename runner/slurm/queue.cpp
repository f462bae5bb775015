#include "runner/slurm/queue.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>
#include <utility>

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
  // Submitted from inside a job, the new one would inherit that one's shape.
  const Words inherited{"PMI_",         "PMIX_",      "SLURM_ARRAY_",   "SLURM_CPU",
                        "SLURM_GPU",    "SLURM_JOB",  "SLURM_MEM_",     "SLURM_NPROCS",
                        "SLURM_NTASKS", "SLURM_PTY_", "SLURM_RESTART_", "SLURM_STEP",
                        "SLURM_TRES_",  "SBATCH_WAIT"};
  const ToolResult result = run_tool(command, kSubmitPatience, variables_without(inherited));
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
  Words command{"squeue",
                "--noheader",
                "--all",
                "--states=all",
                "--jobs=" + job.number,
                "--Format=State:|,EndTime:|,PreemptTime:|,RestartCnt:|,exit_code:|,Reason:|"};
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
  std::istringstream line = last_line(result.output);
  std::array<std::string, 6> fields;
  for (std::string& field : fields) {
    if (!std::getline(line, field, '|')) {
      return std::nullopt;
    }
  }
  return JobStatus{.state = fields[0],
                   .reason = fields[5],
                   .end_time = number_in(fields[1]),
                   .preempt_time = number_in(fields[2]),
                   .restarts = static_cast<int>(number_in(fields[3]).value_or(0)),
                   .exit_status = exit_status_in(fields[4])};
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

std::optional<JobStatus> watch(const JobId& job, const std::optional<std::filesystem::path>& log,
                               std::ostream& out) {
  std::streamoff copied = 0;
  const auto copy_news = [&] {
    // Opening the file afresh is what makes NFS look at it again.
    std::ifstream stream(log.value_or(""), std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(stream.seekg(copied)), {});
    copied += std::ssize(text);
    out << text;
  };
  const Clock::time_point start = Clock::now();
  Clock::time_point next_question = start;
  std::string last_failure;
  while (true) {
    std::this_thread::sleep_for(kShortestPause);
    copy_news();
    const Clock::time_point now = Clock::now();
    if (now < next_question) {
      continue;
    }
    next_question = now + std::min((now - start) / kAgePerPause, kLongestPause);
    try {
      if (std::optional<JobStatus> status = status_of(job); !status || status->is_over()) {
        copy_news();
        return status;
      }
    } catch (const SetupError& error) {
      // Jobs go on while the controller restarts.
      if (std::exchange(last_failure, error.what()) != error.what()) {
        out << "warning: still waiting, but Slurm does not answer: " + last_failure + '\n';
      }
    }
  }
}

}  // namespace packrun::slurm
