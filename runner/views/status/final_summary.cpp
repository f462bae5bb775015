#include "runner/views/status/final_summary.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runner/search/winner.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/views/explain/explanation.h"
#include "runner/views/status/job_labels.h"
#include "runner/views/status/status_text.h"

namespace packrun::views {
namespace {

constexpr double kLeastSavingSeconds = 0.1;

struct Change {
  double time = 0;
  int arrivals = 0;  ///< -1 for a job that ended
  const Decision* decision = nullptr;
};

double seconds_saved_on_gpu(std::vector<Change>& changes) {
  std::ranges::stable_sort(changes, {}, &Change::time);
  std::map<int, double> gains;  // by the number of jobs
  int jobs = 0;
  double last_time = 0;
  double saved = 0;
  for (const auto& [time, arrivals, decision] : changes) {
    if (const auto gain = gains.find(jobs); jobs > 1 && gain != gains.end()) {
      saved += (time - last_time) * (std::min<double>(gain->second, jobs) - 1);
    }
    last_time = time;
    jobs += arrivals;
    if (decision == nullptr) {
      continue;
    }
    if (decision->action == "pack" && !std::isnan(decision->predicted_gain)) {
      gains[jobs + 1] = decision->predicted_gain;
    } else if (!std::isnan(decision->measured_gain)) {
      gains[jobs] = decision->measured_gain;
    }
  }
  return saved;
}

/// A line for each entry that has taken the best of others.
std::string winners_text(const record::Record& record) {
  std::map<std::string, std::string> by_entry;
  for (const auto& [time, decided] : record.decisions()) {
    const record::JobRecord* job = decided.action == "choose" ? record.find(decided.job) : nullptr;
    if (job != nullptr && job->is_listed) {
      by_entry[job->job.name] = decided.reason;
    }
  }
  std::string text;
  for (const auto& [name, reason] : by_entry) {
    text += printable(fmt::format("For {}, {}.", name, reason)) + '\n';
  }
  return text;
}

/// A line for each search, with its best sample so far.
std::string searches_text(const record::Record& record) {
  std::map<std::pair<std::string, std::string>, std::vector<const record::JobRecord*>> searches;
  JobLabels labels;
  for (const record::JobRecord* each : record.current_jobs()) {
    const Settings& settings = each->job.settings;
    if (settings.has("search.sample")) {
      Settings::Entries identity = settings.flatten("search.");
      identity.erase("sample");
      std::string name;
      for (const auto& [key, value] : identity) {
        name += canonical_json(value) + ';';
      }
      searches[{each->job.name, name}].push_back(each);
      if (each->result) {
        labels.add(each->job);
      }
    }
  }
  std::string text;
  for (const auto& [name, jobs] : searches) {
    const Settings& first = jobs.front()->job.settings;
    const MetricGoal goal = parse_metric_goal(first.get<std::string>("search.metric"));
    std::vector<Candidate> candidates;
    for (const record::JobRecord* each : jobs) {
      candidates.push_back({canonical_json(each->job.settings.at("search.sample")),
                            each->result ? &each->result->outcome : nullptr});
    }
    if (const std::optional<Winner> best = find_winner(candidates, goal)) {
      text += printable(fmt::format("The best of {} is {}, with a {}{} of {:.6g}.",
                                    counted(best->groups - best->incomplete, "sample"),
                                    labels(jobs[best->members.front()]->job),
                                    best->members.size() > 1 ? "mean " : "", goal.metric,
                                    best->score)) +
              '\n';
    }
  }
  return text;
}

}  // namespace

FinalSummary::FinalSummary(std::string name, std::filesystem::path directory)
    : name_(std::move(name)), directory_(std::move(directory)) {}

void FinalSummary::sum_up(const LiveStatus& progress, const Backlog& backlog,
                          const record::Record& record) {
  counts_ = fmt::format("{} done", progress.count(JobState::done));
  const auto add = [&](size_t count, const char* what) {
    counts_ += count > 0 ? fmt::format(", {} {}", count, what) : "";
  };
  add(progress.count(JobState::stopped), "stopped early");
  add(progress.count(JobState::diverged), "diverged");
  add(progress.count(JobState::failed), "failed (--retry-failed tries again)");
  add(progress.count(JobState::skipped), "skipped");
  add(backlog.finished, "finished earlier (--rerun runs them again)");
  add(backlog.failed, "failed earlier (--retry-failed tries them again)");
  add(progress.jobs() - progress.ended(), "left");

  RunStatus status = status_of(record, std::nullopt);
  if (record.split()) {
    const size_t unended = status.counts[JobState::pending] + status.counts[JobState::running];
    add(unended - std::min(unended, progress.jobs() - progress.ended()), "left to other shares");
  }
  details_ = searches_text(record) + winners_text(record);
  if (!details_.empty()) {
    status.standing.best.clear();  // one lucky fold would seem to contradict the best mean
  }
  details_ = earlier_work_text(status) + details_;
  details_ += standing_text(status.standing, directory_, Painter(STDERR_FILENO));
  if (const double saved = seconds_saved_by_packing(record); saved >= kLeastSavingSeconds) {
    details_ += fmt::format("Packing saved about {} over one job at a time (an estimate).\n",
                            format_duration(saved));
  }
}

std::string FinalSummary::text(bool is_interrupted, double seconds) const {
  return fmt::format("{}: {}, in {}\n{}{}\n", printable(name_), counts_, format_duration(seconds),
                     details_,
                     is_interrupted ? "Interrupted. The same command runs the jobs that are left."
                                    : "To see the results: " + command_on("results", directory_));
}

double seconds_saved_by_packing(const record::Record& record) {
  const double launch_time = record.present_launch_time();
  std::map<std::string, std::vector<Change>> gpus;
  for (const record::JobRecord* job : record.shown_jobs()) {
    const record::Attempt* attempt = job->shown_attempt();
    if (job->result && attempt->placement && attempt->placement->device != "cpu" &&
        attempt->start_time >= launch_time) {
      std::vector<Change>& changes = gpus[device_name(*attempt->placement)];
      changes.push_back({attempt->start_time, 1});
      changes.push_back({job->result->end_time, -1});
    }
  }
  for (const record::Decided& row : record.decisions()) {
    if (const auto gpu = gpus.find(row.decision.device);
        gpu != gpus.end() && row.time >= launch_time && row.decision.action != "wait") {
      gpu->second.push_back({row.time, 0, &row.decision});
    }
  }
  double saved = 0;
  for (auto& [name, changes] : gpus) {
    saved += seconds_saved_on_gpu(changes) / static_cast<double>(gpus.size());
  }
  return saved;
}

}  // namespace packrun::views
