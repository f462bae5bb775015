#include "runner/record/backlog.h"

#include <algorithm>

namespace packrun::record {
namespace {

/// Slurm repeats a requeued job's command, but --rerun and --retry-failed were meant once.
bool is_later_round(const std::vector<Launched>& launches) {
  const auto fact = [](const Launched& launch, const std::string& key) {
    const auto found = launch.provenance.find(key);
    return found != launch.provenance.end() ? found->second : "";
  };
  return std::any_of(launches.begin(), launches.end() - 1, [&](const Launched& earlier) {
    const auto is_same = [&](const char* key) {
      return fact(earlier, key) == fact(launches.back(), key);
    };
    return !fact(earlier, "slurm_job_id").empty() && is_same("slurm_job_id") &&
           is_same("command") && !is_same("slurm_restart_count");
  });
}

/// Whether its parent has other weights than it started from.
bool has_lost_its_start(const Record& record, const JobRecord& job) {
  const JobRecord* parent = record.find(job.job.settings.get_or<std::string>("parent", ""));
  if (parent == nullptr || !parent->result || !job.result) {
    return false;
  }
  const std::string& then = job.result->parents_weights;
  return !then.empty() && then != parent->result->outcome.checksums.weights;
}

}  // namespace

bool is_asked_again(const Record& record, const Launch& launch, const JobRecord& job) {
  return (launch.rerun || (launch.retry_failed && job.state() == JobState::failed)) &&
         !is_later_round(record.launches());
}

Backlog find_backlog(const Record& record, const SavedFiles& files, const Launch& launch,
                     const std::vector<Job>& jobs) {
  Backlog backlog;
  const bool is_repeat = is_later_round(record.launches());
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Job& job = jobs[index];
    const JobRecord& known = *record.find(job.id);
    const bool reruns = launch.rerun && (!is_repeat || known.is_requeued);
    // A job that failed because a file changed under it has failed on no inputs at all.
    const bool has_failed =
        known.state() == JobState::failed && known.result->inputs == known.inputs;
    if (has_failed && !reruns && (is_repeat || !launch.retry_failed)) {
      ++backlog.failed;
    } else if (!known.is_finished() || reruns || files.lacks_something(job, *known.result) ||
               has_lost_its_start(record, known)) {
      backlog.jobs.push_back(index);
    } else {
      ++backlog.finished;
    }
  }
  return backlog;
}

std::vector<std::string> remove_stale_checkpoints(
    const Record& record, const RunDirectory& directory, const Launch& launch,
    const std::function<bool(const std::string&)>& is_own) {
  std::vector<std::string> removed;
  const bool starts_afresh = launch.rerun && !is_later_round(record.launches());
  for (const std::string& id : directory.checkpointed_jobs()) {
    const JobRecord* known = record.find(id);
    if (known != nullptr && is_own(id) &&
        ((starts_afresh && known->is_listed) || (known->is_finished() && !known->is_requeued))) {
      std::filesystem::remove(directory.checkpoint(id));
      removed.push_back(id);
    }
  }
  return removed;
}

}  // namespace packrun::record
