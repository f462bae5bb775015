#include <algorithm>
#include <cmath>

#include "runner/support/text/spelling.h"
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
  for (const record::Decided& row : record.decisions()) {
    add_decision(devices.find(row.decision.device), row.decision, row.time >= launch.time);
    if (const record::JobRecord* job = record.find(row.decision.job)) {
      add_decision(entries.find(job->job.name), row.decision, row.time >= launch.time);
    }
  }
  RunSummary summary{launch.name, policy_of(launch), entries.release(), devices.release()};
  std::ranges::sort(summary.devices, natural_less, &Tally::name);
  return summary;
}

}  // namespace packrun::views
