#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/support/text/printable.h"
#include "runner/support/text/spelling.h"
#include "runner/support/text/table.h"
#include "runner/support/text/units.h"
#include "runner/views/explain/explanation.h"

namespace packrun::views {
namespace {

class Tallies {
 public:
  Tally& operator[](const std::string& name) {
    const auto [entry, is_new] = index_.try_emplace(name, tallies_.size());
    return is_new ? tallies_.emplace_back(Tally{name}) : tallies_[entry->second];
  }

  /// Null if no job was counted under that name.
  Tally* find(const std::string& name) { return index_.contains(name) ? &(*this)[name] : nullptr; }

  std::vector<Tally> release() { return std::move(tallies_); }

 private:
  std::vector<Tally> tallies_;
  std::unordered_map<std::string, size_t> index_;
};

void add_job(Tally& tally, const record::JobRecord& job) {
  ++tally.jobs[job.state()];
  if (job.result) {
    tally.packed += job.result->max_co_runners > 0 ? 1 : 0;
    tally.most_at_once = std::max(tally.most_at_once, job.result->max_co_runners + 1);
  }
}

void add_decision(Tally* tally, const Decision& decision, bool is_of_latest_launch) {
  if (tally == nullptr) {
    return;
  }
  if (decision.action == "wait") {
    tally->last_wait = is_of_latest_launch ? decision.reason : "";
  } else if (!std::isnan(decision.measured_gain) ||
             (decision.action == "pack" && std::isnan(tally->measured_gain))) {
    tally->predicted_gain = decision.predicted_gain;
    tally->measured_gain = decision.measured_gain;
  }
}

std::string tally_table(const char* heading, const std::vector<Tally>& tallies) {
  std::vector<Row> rows{{heading, "Waiting", "Running", "Finished", "Failed", "Packed",
                         "Most at once", "Predicted", "Measured"}};
  for (const Tally& tally : tallies) {
    std::map<JobState, size_t> jobs = tally.jobs;
    rows.push_back(
        {tally.name, std::to_string(jobs[JobState::pending]),
         std::to_string(jobs[JobState::running]),
         std::to_string(jobs[JobState::done] + jobs[JobState::diverged] + jobs[JobState::stopped]),
         std::to_string(jobs[JobState::failed] + jobs[JobState::skipped]),
         std::to_string(tally.packed),
         tally.most_at_once > 0 ? std::to_string(tally.most_at_once) : "-",
         gain_text(tally.predicted_gain), gain_text(tally.measured_gain)});
  }
  return tallies.empty() ? "" : '\n' + table_text("<>>>>>>>>", rows);
}

Json tally_json(const Tally& tally) {
  Json states = Json::object();
  for (const auto& [state, count] : tally.jobs) {
    states[name_of(state)] = count;
  }
  return {{"name", tally.name},
          {"jobs", states},
          {"packed", tally.packed},
          {"most_at_once", tally.most_at_once},
          {"predicted_gain", tally.predicted_gain},
          {"measured_gain", tally.measured_gain},
          {"last_wait", tally.last_wait}};
}

}  // namespace

RunSummary summarize(const record::Record& record) {
  Tallies entries;
  Tallies devices;
  for (const record::JobRecord* job : record.shown_jobs()) {
    add_job(entries[job->job.name], *job);
    if (const record::Attempt* attempt = job->shown_attempt();
        attempt != nullptr && attempt->placement) {
      add_job(devices[device_name(*attempt->placement)], *job);
    }
  }
  const record::Launched& launch = record.launches().back();
  const double launch_time = record.present_launch_time();
  for (const record::Decided& row : record.decisions()) {
    add_decision(devices.find(row.decision.device), row.decision, row.time >= launch_time);
    if (const record::JobRecord* job = record.find(row.decision.job)) {
      add_decision(entries.find(job->job.name), row.decision, row.time >= launch_time);
    }
  }
  RunSummary summary{launch.name, policy_of(launch), entries.release(), devices.release()};
  std::ranges::sort(summary.devices, natural_less, &Tally::name);
  return summary;
}

std::string summary_text(const RunSummary& summary) {
  std::string waits;
  for (const Tally& entry : summary.entries) {
    if (!entry.last_wait.empty()) {
      waits +=
          paragraph("  ", fmt::format("`{}` last waited because {}.", entry.name, entry.last_wait));
    }
  }
  return printable(fmt::format("{}, under the policy `{}`", summary.name, summary.policy)) + '\n' +
         tally_table("Entry", summary.entries) + tally_table("Device", summary.devices) +
         (waits.empty() ? "" : '\n' + waits);
}

Json summary_json(const RunSummary& summary) {
  return {{"name", summary.name},
          {"policy", summary.policy},
          {"entries", list_of(summary.entries, tally_json)},
          {"devices", list_of(summary.devices, tally_json)}};
}

}  // namespace packrun::views
