#include "runner/cli/slurm_jobs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <sstream>

#include "runner/record/fact_file.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"

namespace packrun::cli {

void write_submission(const RunDirectory& directory, const Submission& submission) {
  record::write_fleeting_file(
      directory.submission(),
      record::fact_text({{"cluster", submission.job.cluster},
                         {"command", submission.command},
                         {"directory", canonical(directory.root).string()},
                         {"earlier", fmt::format("{}", fmt::join(submission.earlier, " "))},
                         {"folder", submission.folder},
                         {"job", submission.job.number},
                         {"log", submission.has_log_elsewhere ? "elsewhere" : "here"}}));
}

std::optional<Submission> read_submission(const RunDirectory& directory) {
  record::Facts facts = record::read_facts(directory.submission());
  std::error_code ignored;
  const std::string& place = facts["directory"];
  if (facts["job"].empty() ||
      (!place.empty() && place != printable(canonical(directory.root, ignored).string()) &&
       !equivalent(directory.root, place, ignored))) {
    return std::nullopt;
  }
  std::istringstream earlier(facts["earlier"]);
  return Submission{{facts["job"], facts["cluster"]},
                    {std::istream_iterator<std::string>(earlier), {}},
                    facts["command"],
                    facts["folder"],
                    facts["log"] != "here"};
}

std::vector<QueuedJob> queued_jobs(const RunDirectory& directory, const record::Record& record) {
  std::vector<QueuedJob> jobs;
  std::set<std::string> asked;
  const auto add = [&](const slurm::JobId& job, const auto& is_wanted) {
    if (job.number.empty() || !asked.insert(job.number).second) {
      return;
    }
    for (const slurm::JobStatus& status : slurm::statuses_of(job)) {
      if (!status.is_over() && is_wanted(status)) {
        jobs.push_back({{status.number, job.cluster}, status});
      }
    }
  };
  const auto any = [](const slurm::JobStatus& /*status*/) { return true; };
  const std::optional<Submission> submission = read_submission(directory);
  if (submission) {
    for (const std::string& number : submission->earlier) {
      add({number, submission->job.cluster}, any);
    }
    add(submission->job, any);
  }
  // The user's own scripts. The latest launch of each job comes first.
  const auto present = std::span(record.launches()).subspan(record.first_present_launch());
  for (auto launch = present.rbegin(); launch != present.rend(); ++launch) {
    std::map<std::string, std::string> facts = launch->provenance;
    const auto is_requeued = [&](const slurm::JobStatus& status) {
      return status.own_number == facts["slurm_job_id"] &&
             status.restarts > record::number_in(facts["slurm_restart_count"]);
    };
    if (facts.contains("share") && facts.contains("slurm_array_job_id")) {
      add({facts["slurm_array_job_id"]}, any);
    } else if (!asked.contains(facts["slurm_array_job_id"])) {
      add({facts["slurm_job_id"]}, is_requeued);
    }
  }
  return jobs;
}

std::string describe(const std::vector<QueuedJob>& jobs) {
  const slurm::JobStatus& first = jobs.front().status;
  return printable(fmt::format("Slurm job {} is {}{}{}", first.number, first.state,
                               first.reason == "None" ? "" : ": " + first.reason,
                               jobs.size() > 1 ? fmt::format("; {} more", jobs.size() - 1) : ""));
}

std::vector<std::filesystem::path> slurm_logs(const RunDirectory& directory) {
  std::vector<std::filesystem::path> logs;
  std::error_code none;
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(directory.submission().parent_path(), none)) {
    if (file.extension() == ".out") {
      logs.push_back(file);
    }
  }
  std::ranges::sort(logs, natural_less,
                    [](const std::filesystem::path& file) { return file.string(); });
  return logs;
}

}  // namespace packrun::cli
