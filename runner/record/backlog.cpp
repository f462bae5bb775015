#include "runner/record/backlog.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "formats/safetensors.h"
#include "runner/record/inputs.h"

namespace packrun::record {
namespace {

constexpr size_t kMaxNamedFiles = 20;

bool is_readable(const std::filesystem::path& safetensors) {
  try {
    formats::read_safetensors(safetensors);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

std::set<std::string> changed_files(const Job& job, const Fingerprints& then,
                                    const Fingerprints& now) {
  std::set<std::string> changed;
  for (const auto& [key, path] : input_files(job.settings)) {
    const auto old_print = then.find(key);
    const auto new_print = now.find(key);
    if (old_print != then.end() && new_print != now.end() && *old_print != *new_print) {
      changed.insert(path);
    }
  }
  return changed;
}

std::vector<std::string> warn_of(const std::map<std::string, size_t>& jobs_by_changed_file) {
  std::vector<std::string> warnings;
  for (const auto& [path, count] : jobs_by_changed_file) {
    if (warnings.size() == kMaxNamedFiles) {
      warnings.push_back(fmt::format("other input files that have changed: {}",
                                     jobs_by_changed_file.size() - kMaxNamedFiles));
      break;
    }
    warnings.push_back(fmt::format(
        "{} has changed since {} finished {} used it; the results are kept (--rerun replaces them)",
        path, count, count == 1 ? "job" : "jobs"));
  }
  return warnings;
}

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

}  // namespace

bool lacks_something(const Job& job, const Result& result, const RunDirectory& directory) {
  const Saved asked = Saved::asked_by(job.settings);
  // A job that diverged may have had nothing to save, and would only diverge again.
  const auto is_lost = [&](const std::filesystem::path& file) {
    return has_succeeded(result.outcome.state) && !is_readable(file);
  };
  if (asked.weights != "none" &&
      (asked.weights != result.saved.weights || is_lost(directory.weights(job.id)))) {
    return true;
  }
  return asked.predictions && (!result.saved.predictions || is_lost(directory.predictions(job.id)));
}

bool is_asked_again(const Record& record, const Launch& launch, const JobRecord& job) {
  return (launch.rerun || (launch.retry_failed && job.state() == JobState::failed)) &&
         !is_later_round(record.launches());
}

Backlog find_backlog(const Record& record, const RunDirectory& directory, const Launch& launch,
                     const std::vector<Job>& jobs,
                     const std::unordered_map<std::string, std::string>& inputs) {
  Backlog backlog;
  std::map<std::string, size_t> jobs_by_changed_file;
  const bool is_repeat = is_later_round(record.launches());
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Job& job = jobs[index];
    const JobRecord& known = *record.find(job.id);
    const bool reruns = launch.rerun && (!is_repeat || known.is_requeued);
    if (known.state() == JobState::failed && !reruns && (is_repeat || !launch.retry_failed)) {
      ++backlog.failed;
    } else if (!known.is_finished() || reruns || lacks_something(job, *known.result, directory)) {
      backlog.jobs.push_back(index);
    } else {
      ++backlog.finished;
      const Fingerprints* then = record.find_inputs(known.result->inputs);
      const Fingerprints* now = record.find_inputs(inputs.at(job.id));
      if (then != nullptr && then != now) {
        for (const std::string& path : changed_files(job, *then, *now)) {
          ++jobs_by_changed_file[path];
        }
      }
    }
  }
  backlog.warnings = warn_of(jobs_by_changed_file);
  return backlog;
}

void remove_stale_checkpoints(const Record& record, const RunDirectory& directory,
                              const Launch& launch) {
  const bool starts_afresh = launch.rerun && !is_later_round(record.launches());
  for (const std::string& id : directory.checkpointed_jobs()) {
    const JobRecord* known = record.find(id);
    if (known != nullptr &&
        ((starts_afresh && known->is_listed) || (known->is_finished() && !known->is_requeued))) {
      std::filesystem::remove(directory.checkpoint(id));
    }
  }
}

}  // namespace packrun::record
