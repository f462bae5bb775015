#include "runner/coordinator/fault_isolation.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace packrun {
namespace {

// A worker names the job that it crashed in, but another may have damaged that one's memory. After
// so many deaths in the same company, the rest are split as well.
constexpr int kMostTrustedDeaths = 4;

/// Where to cut jobs that are sorted by kind. A fault is usually that of a whole kind, so the cut
/// is between two kinds if there are several.
size_t middle_of(const std::vector<JobIndex>& jobs, const JobTable& table) {
  const auto distance = [&](size_t cut) {
    const bool parts_kind = table[jobs[cut - 1]].needs.kind == table[jobs[cut]].needs.kind;
    return std::pair(parts_kind, std::abs(2 * static_cast<ptrdiff_t>(cut) - std::ssize(jobs)));
  };
  size_t best = 1;
  for (size_t cut = 2; cut < jobs.size(); ++cut) {
    best = distance(cut) < distance(best) ? cut : best;
  }
  return best;
}

}  // namespace

bool FaultIsolation::is_job_at_fault(const WorkerDied& death, DeviceIndex device) {
  if (death.cause == WorkerDied::Cause::killed && excuses_kill(death.jobs)) {
    return false;
  }
  if (!death.is_certain) {
    split(death, device);
    return false;
  }
  const JobIndex job = death.jobs.front();
  suspects_[job].is_accused = true;
  if (tries_another_gpu(job, device)) {
    return false;
  }
  if (!is_isolated(job)) {
    keep_together({job}, device);
  }
  // Only once, or an incident with many culprits would begin again for each of them.
  clear([number = suspects_[job].incident](const Suspect& suspect) {
    return number != 0 && suspect.incident == number && !suspect.is_accused && !suspect.was_cleared;
  });
  return true;
}

bool FaultIsolation::is_too_large(JobIndex job, DeviceIndex device) {
  Suspect& suspect = suspects_[job];
  const bool has_company = scheduler_->had_company(job);
  if (suspect.is_isolated && !has_company) {
    return !tries_another_gpu(job, device);
  }
  if (has_company) {
    scheduler_->on_short_of_memory(job);
  }
  // Even without company, its worker may have held memory for the jobs before it.
  if (!has_company || ++suspect.shortages > 1) {
    suspect.is_accused = true;
    keep_together({job}, device);
  }
  return false;
}

bool FaultIsolation::is_isolated(JobIndex job) const {
  const auto found = suspects_.find(job);
  return found != suspects_.end() && found->second.is_isolated;
}

void FaultIsolation::on_saved(JobIndex job) {
  if (const auto found = suspects_.find(job); found != suspects_.end()) {
    found->second.kills = 0;
  }
}

std::optional<DeviceIndex> FaultIsolation::on_ended(JobIndex job, DeviceIndex device,
                                                    bool has_finished) {
  const auto suspect = suspects_.extract(job);
  if (!has_finished) {
    return std::nullopt;
  }
  failures_in_a_row_.erase(device);
  const std::optional<DeviceIndex> doubted = suspect ? suspect.mapped().doubted_gpu : std::nullopt;
  return doubted && ++failures_in_a_row_[*doubted] >= kMostFailuresInARow ? doubted : std::nullopt;
}

void FaultIsolation::on_retired(DeviceIndex device) {
  clear([&](const Suspect& suspect) { return suspect.device == device; });
}

bool FaultIsolation::excuses_kill(const std::vector<uint64_t>& jobs) {
  int most = 0;
  for (const JobIndex job : jobs) {
    most = std::max(most, ++suspects_[job].kills);
  }
  return most <= kMostKills;
}

void FaultIsolation::split(const WorkerDied& death, DeviceIndex device) {
  size_t number = 0;
  int most_deaths = 0;
  std::vector<JobIndex> rest;
  for (const JobIndex job : death.jobs) {
    Suspect& suspect = suspects_[job];
    number = std::max(number, suspect.incident);
    most_deaths = std::max(most_deaths, ++suspect.deaths);
    if (job == death.suspect) {
      suspect.is_accused = true;
      keep_together({job}, device);
    } else {
      rest.push_back(job);
    }
  }
  number = number != 0 ? number : ++last_number_;
  for (const JobIndex job : death.jobs) {
    suspects_[job].incident = number;
  }
  if (rest.empty() || (death.suspect && most_deaths <= kMostTrustedDeaths)) {
    return;
  }
  std::ranges::stable_sort(rest, {}, [&](JobIndex job) { return workload_->jobs[job].needs.kind; });
  const auto middle = rest.begin() + static_cast<ptrdiff_t>(middle_of(rest, workload_->jobs));
  keep_together({rest.begin(), middle}, device);
  keep_together({middle, rest.end()}, device);
}

/// From now on they share a worker only with each other.
void FaultIsolation::keep_together(const std::vector<JobIndex>& jobs, DeviceIndex device) {
  const size_t group = ++last_number_;
  for (const JobIndex job : jobs) {
    suspects_[job].is_isolated = jobs.size() == 1;
    suspects_[job].device = device;
    if (workload_->devices[device].spec.gpu) {
      scheduler_->confine(job, group);
    }
  }
}

/// Sends a job that has failed alone on a GPU to another like it, once. That is one on another
/// host if it can be, since a host's GPUs often fail together.
bool FaultIsolation::tries_another_gpu(JobIndex job, DeviceIndex device) {
  Suspect& suspect = suspects_[job];
  suspect.doubted_gpu.reset();
  const std::vector<DeviceIndex> peers = scheduler_->restrictions().peers_of(device);
  if (peers.empty() || std::exchange(suspect.has_tried_another_gpu, true)) {
    return false;
  }
  std::vector<DeviceIndex> avoided = peers;
  if (std::erase_if(avoided, [&](DeviceIndex peer) {
        return workload_->devices[peer].host != workload_->devices[device].host;
      }) == 0) {
    avoided.clear();
  }
  avoided.push_back(device);
  suspect.doubted_gpu = device;
  suspect.device = device;
  suspect.is_isolated = true;
  scheduler_->confine(job, ++last_number_, std::move(avoided));
  return true;
}

void FaultIsolation::clear(const std::function<bool(const Suspect&)>& is_innocent) {
  for (auto& [job, suspect] : suspects_) {
    if (is_innocent(suspect)) {
      suspect = {.was_cleared = true};
      scheduler_->confine(job, 0);
    }
  }
}

}  // namespace packrun
