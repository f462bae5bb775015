#include "runner/views/status/run_status.h"

#include <algorithm>

#include "runner/job/comparability.h"
#include "runner/job/sharing_keys.h"
#include "runner/results/job_columns.h"
#include "runner/results/query/ranking.h"
#include "runner/support/text/error_groups.h"
#include "runner/support/text/spelling.h"
#include "runner/views/explain/explanation.h"
#include "runner/views/status/job_labels.h"

namespace packrun::views {
namespace {

using record::JobRecord;

constexpr size_t kMostBest = 3;

/// A record's shown jobs, and their labels.
struct ShownJobs {
  explicit ShownJobs(const record::Record& record) : all(record.current_jobs()) {
    for (const JobRecord* each : all) {
      labels.add(each->job);
    }
  }

  NamedJob named(const JobRecord& each) const {
    return {each.job.id, each.job.name, labels(each.job)};
  }

  std::vector<const JobRecord*> all;
  JobLabels labels;
};

std::vector<Failure> failures_among(const ShownJobs& jobs) {
  std::vector<const JobRecord*> failed;
  std::ranges::copy_if(jobs.all, std::back_inserter(failed),
                       [](const JobRecord* each) { return each->state() == JobState::failed; });
  std::ranges::stable_sort(failed, std::greater{},
                           [](const JobRecord* each) { return each->result->end_time; });
  std::vector<std::string> errors;
  for (const JobRecord* each : failed) {
    errors.push_back(each->result->outcome.error);
  }
  std::vector<Failure> failures;
  for (const Cause& cause : group_by_cause(errors)) {
    const size_t latest = cause.members.front();
    failures.push_back({cause.members.size(), jobs.named(*failed[latest]), errors[latest],
                        failed[latest]->result->end_time});
  }
  std::ranges::stable_sort(failures, std::greater{}, &Failure::time);
  return failures;
}

/// A row for each job, with the metrics of those that have a result. Settings would cost far more.
results::Table metric_table(const ShownJobs& jobs) {
  results::Table table;
  for (const JobRecord* each : jobs.all) {
    const size_t row = table.add_rows();
    if (has_succeeded(each->state())) {
      for (const auto& [name, value] : each->result->outcome.metrics) {
        table.column(name).set(row, value);
      }
      table.column(results::kTrainedOnTest).set(row, each->trained_on_test);
    }
  }
  return table;
}

std::vector<std::string> unlike_among(const ShownJobs& jobs, const std::vector<size_t>& rows,
                                      const std::string& metric) {
  std::set<std::string> seen;
  std::vector<MetricBasis> bases;
  std::set<std::set<size_t>> rivals;
  for (const size_t row : rows) {
    const Settings& settings = jobs.all[row]->job.settings;
    if (seen.insert(dataset_key(settings) + settings.get_or<std::string>("loss", "")).second) {
      rivals.insert(std::set{bases.size()});
      bases.push_back(basis_of(basis_settings(settings), metric));
    }
  }
  return unlike_keys(bases, rivals);
}

Standing standing_among(const ShownJobs& jobs) {
  const results::Table table = metric_table(jobs);
  Standing standing{results::default_goal(table), {}, failures_among(jobs)};
  if (standing.goal) {
    std::vector<size_t> rows = results::ranked_rows(table, *standing.goal);
    standing.unlike = unlike_among(jobs, rows, standing.goal->metric);
    standing.remark = results::trained_on_test_remark(table);
    rows.resize(std::min(rows.size(), kMostBest));
    for (const size_t row : rows) {
      const JobRecord& job = *jobs.all[row];
      standing.best.push_back(
          {jobs.named(job), job.result->outcome.metrics.at(standing.goal->metric)});
    }
  }
  return standing;
}

std::vector<DeviceStatus> devices_of(const ShownJobs& jobs, double launch_time,
                                     const std::map<std::string, record::LiveJob>& live) {
  std::map<std::string, std::vector<Lane>> lanes;
  for (const JobRecord* each : jobs.all) {
    const record::Attempt* attempt = each->running ? &*each->running : each->shown_attempt();
    if (attempt == nullptr || !attempt->placement || attempt->start_time < launch_time) {
      continue;
    }
    std::vector<Lane>& of_device = lanes[device_name(*attempt->placement)];
    if (each->running) {
      const auto found = live.find(each->job.id);
      of_device.push_back({jobs.named(*each), attempt->start_time,
                           found != live.end() ? std::optional(found->second) : std::nullopt});
    }
  }
  std::vector<DeviceStatus> devices;
  for (auto& [name, of_device] : lanes) {
    std::ranges::stable_sort(of_device, {}, &Lane::start_time);
    devices.push_back({name, std::move(of_device)});
  }
  std::ranges::sort(devices, natural_less, &DeviceStatus::name);
  return devices;
}

/// A job that a live run is to run again has a result already, but is not through.
JobState present_state(const JobRecord& job, const record::Record& record, bool is_alive) {
  if (job.running) {
    return JobState::running;
  }
  const bool is_owed =
      is_alive && job.is_requeued && job.requeued_by > record.first_present_launch();
  return is_owed ? JobState::pending : job.state();
}

void add_earlier_work(const record::Record& record, RunStatus& status) {
  for (const JobRecord& each : record.all_jobs()) {
    status.old_jobs += !each.is_listed && each.is_finished() ? 1 : 0;
    status.superseded += each.superseded.size();
    if (each.is_listed && each.paused && each.state() == JobState::pending) {
      status.paused_fraction += (each.checkpoint.fraction - status.paused_fraction) /
                                static_cast<double>(++status.paused);
    }
  }
  std::vector<double> seconds = record.launch_seconds();
  if (status.holder && status.holder->is_alive && status.launch) {
    seconds.back() = status.time - status.launch->time;
  }
  for (const double each : seconds) {
    status.launches += each > 0 ? 1 : 0;
    status.seconds += each;
  }
}

}  // namespace

const char* name_of(RunState state) {
  constexpr std::array kNames{"running", "finished", "interrupted", "dead", "queued"};
  return kNames.at(static_cast<size_t>(state));
}

std::string RunStatus::fact(const std::string& key) const {
  return launch && launch->provenance.contains(key) ? launch->provenance.at(key) : "";
}

RunStatus status_of(const record::Record& record, const std::optional<record::LockHolder>& holder,
                    const record::LiveProgress& progress) {
  const bool is_alive = holder && holder->is_alive;
  const ShownJobs jobs(record);
  RunStatus status{.time = record::seconds_since_epoch(),
                   .holder = holder,
                   .jobs = jobs.all.size(),
                   .standing = standing_among(jobs)};
  if (!record.launches().empty()) {
    status.launch = record.launches().back();
  }
  for (const JobState state : kJobStates) {
    status.counts[state] = 0;
  }
  for (const JobRecord* each : jobs.all) {
    ++status.counts[present_state(*each, record, is_alive)];
  }
  add_earlier_work(record, status);
  if (is_alive) {
    status.state = RunState::running;
    status.seconds_left = progress.seconds_left;
    status.devices = devices_of(jobs, record.present_launch_time(), progress.jobs);
  } else if (holder) {
    status.state = RunState::dead;
  } else {
    const bool has_jobs_left = status.jobs == 0 || status.counts[JobState::pending] > 0;
    status.state = has_jobs_left ? RunState::interrupted : RunState::finished;
  }
  return status;
}

RunStatus status_of(const record::RunReader& run) {
  RunStatus status =
      status_of(run.record(), run.holder(), record::read_live_progress(run.directory()));
  if (const std::optional<record::Split>& split = run.record().split()) {
    status.shares = static_cast<size_t>(split->count);
    status.live_shares = static_cast<size_t>(
        std::ranges::count_if(run.holders(), [&](const record::LockHolder& holder) {
          return holder.is_alive && holder.file.parent_path() != run.directory().root;
        }));
  }
  return status;
}

}  // namespace packrun::views
