#include "runner/slurm/allocation.h"

#include <algorithm>
#include <ctime>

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

}  // namespace packrun::slurm
