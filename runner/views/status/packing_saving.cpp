#include "runner/views/status/packing_saving.h"

#include <algorithm>
#include <cmath>

#include "runner/views/explain/explanation.h"

namespace packrun::views {
namespace {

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

}  // namespace

double seconds_saved_by_packing(const record::Record& record) {
  const double launch_time = record.launches().back().time;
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
