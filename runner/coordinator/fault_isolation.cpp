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
size_t middle_of(const std::vector<JobIndex>& jobs, const std::vector<JobNeeds>& needs) {
  const auto distance = [&](size_t cut) {
    const bool parts_kind = needs[jobs[cut - 1]].kind == needs[jobs[cut]].kind;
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
  files_[job].is_accused = true;
  if (seeks_second_opinion(job, device)) {
    return false;
  }
  if (!is_isolated(job)) {
    keep_together({job}, device);
  }
  // Only once, or a case with many culprits would begin again for each of them.
  clear([number = files_[job].case_number](const File& file) {
    return number != 0 && file.case_number == number && !file.is_accused && !file.was_cleared;
  });
  return true;
}

bool FaultIsolation::convicts_of_memory(JobIndex job, DeviceIndex device) {
  File& file = files_[job];
  const bool has_company = scheduler_->had_company(job);
  if (file.is_isolated && !has_company) {
    return !seeks_second_opinion(job, device);
  }
  if (has_company) {
    scheduler_->on_short_of_memory(job);
  }
  // Even without company, its worker may have held memory for the jobs before it.
  if (!has_company || ++file.shortages > 1) {
    file.is_accused = true;
    keep_together({job}, device);
  }
  return false;
}

bool FaultIsolation::is_isolated(JobIndex job) const {
  const auto found = files_.find(job);
  return found != files_.end() && found->second.is_isolated;
}

void FaultIsolation::on_saved(JobIndex job) {
  if (const auto found = files_.find(job); found != files_.end()) {
    found->second.kills = 0;
  }
}

std::optional<DeviceIndex> FaultIsolation::on_ended(JobIndex job, DeviceIndex device,
                                                    bool has_finished) {
  const auto file = files_.extract(job);
  if (!has_finished) {
    return std::nullopt;
  }
  strikes_.erase(device);
  const std::optional<DeviceIndex> doubted = file ? file.mapped().doubted_gpu : std::nullopt;
  return doubted && ++strikes_[*doubted] >= kMostStrikes ? doubted : std::nullopt;
}

void FaultIsolation::on_retired(DeviceIndex device) {
  clear([&](const File& file) { return file.scene == device; });
}

bool FaultIsolation::excuses_kill(const std::vector<uint64_t>& jobs) {
  int most = 0;
  for (const JobIndex job : jobs) {
    most = std::max(most, ++files_[job].kills);
  }
  return most <= kMostKills;
}

void FaultIsolation::split(const WorkerDied& death, DeviceIndex device) {
  size_t number = 0;
  int most_deaths = 0;
  std::vector<JobIndex> rest;
  for (const JobIndex job : death.jobs) {
    File& file = files_[job];
    number = std::max(number, file.case_number);
    most_deaths = std::max(most_deaths, ++file.deaths);
    if (job == death.suspect) {
      file.is_accused = true;
      keep_together({job}, device);
    } else {
      rest.push_back(job);
    }
  }
  number = number != 0 ? number : ++last_number_;
  for (const JobIndex job : death.jobs) {
    files_[job].case_number = number;
  }
  if (rest.empty() || (death.suspect && most_deaths <= kMostTrustedDeaths)) {
    return;
  }
  std::ranges::stable_sort(rest, {}, [&](JobIndex job) { return workload_->needs[job].kind; });
  const auto middle = rest.begin() + static_cast<ptrdiff_t>(middle_of(rest, workload_->needs));
  keep_together({rest.begin(), middle}, device);
  keep_together({middle, rest.end()}, device);
}

/// From now on they share a worker only with each other.
void FaultIsolation::keep_together(const std::vector<JobIndex>& jobs, DeviceIndex device) {
  const size_t circle = ++last_number_;
  for (const JobIndex job : jobs) {
    files_[job].is_isolated = jobs.size() == 1;
    files_[job].scene = device;
    if (workload_->devices[device].spec.gpu) {
      scheduler_->confine(job, circle);
    }
  }
}

/// Sends a job that has failed alone on a GPU to another like it, once. That is one on another
/// host if it can be, since a host's GPUs often fail together.
bool FaultIsolation::seeks_second_opinion(JobIndex job, DeviceIndex device) {
  File& file = files_[job];
  file.doubted_gpu.reset();
  const std::vector<DeviceIndex> peers = scheduler_->peers_of(device);
  if (peers.empty() || std::exchange(file.had_second_opinion, true)) {
    return false;
  }
  std::vector<DeviceIndex> shunned = peers;
  if (std::erase_if(shunned, [&](DeviceIndex peer) {
        return workload_->devices[peer].host != workload_->devices[device].host;
      }) == 0) {
    shunned.clear();
  }
  shunned.push_back(device);
  file.doubted_gpu = device;
  file.scene = device;
  file.is_isolated = true;
  scheduler_->confine(job, ++last_number_, std::move(shunned));
  return true;
}

void FaultIsolation::clear(const std::function<bool(const File&)>& is_innocent) {
  for (auto& [job, file] : files_) {
    if (is_innocent(file)) {
      file = {.was_cleared = true};
      scheduler_->confine(job, 0);
    }
  }
}

}  // namespace packrun
