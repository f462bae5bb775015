// The scheduler's choice of which job goes next, and where.
#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

// A core slows down when the others are busy, and a job that overruns there holds up the run.
constexpr double kCpuCaution = 1.25;
constexpr double kGuessedStepSeconds = 1e-3;

}  // namespace

void Scheduler::fill_changed_devices() {
  for (const auto& [job, device] : std::exchange(arrived_, {})) {
    if (const Action action = consider(job, device);
        action.type == Action::Type::start && !restrictions_.is_retired(device) &&
        std::ssize(devices_[device].jobs) < policy_.max_jobs) {
      start(action);
    }
  }
  const std::set<DeviceIndex> changed = std::exchange(changed_, {});
  // The GPU with the least work goes next, so that jobs spread out before they pack; among idle
  // ones the largest, since it will get the longest job.
  const auto turn_of = [&](DeviceIndex index) {
    const Device& device = devices_[index];
    double seconds = 0;
    for (const JobIndex job : device.jobs) {
      seconds += seconds_left(job, device);
    }
    return std::tuple(seconds, device.jobs.size(), -device.spec.gpu->multiprocessors, index);
  };
  std::set<std::tuple<double, size_t, int, DeviceIndex>> gpus;
  std::set<std::pair<size_t, DeviceIndex>> cpus;
  for (const DeviceIndex index : changed) {
    if (devices_[index].spec.gpu) {
      gpus.insert(turn_of(index));
    } else {
      cpus.emplace(devices_[index].jobs.size(), index);
    }
  }
  while (!gpus.empty()) {
    const DeviceIndex index = std::get<3>(gpus.extract(gpus.begin()).value());
    if (start_one(index)) {
      gpus.insert(turn_of(index));
    } else {
      refresh(index);
    }
  }
  while (!cpus.empty()) {
    const DeviceIndex index = cpus.extract(cpus.begin()).value().second;
    if (start_one(index)) {
      cpus.emplace(devices_[index].jobs.size(), index);
    }
  }
  for (const DeviceIndex index : changed) {
    look_ahead(index);
  }
}

/// In the order in which the device should try them.
Scheduler::Jobs Scheduler::candidates(DeviceIndex index) const {
  const Device& device = devices_[index];
  Jobs jobs = queue_.front(device.type, device.datasets);
  std::erase_if(jobs, [&](JobIndex job) { return !restrictions_.allows(job, index); });
  // Loading a data set counts against a job's length: once here, and again if another device has
  // it and so will want this job itself.
  const auto claim_of = [&](JobIndex job) {
    const JobEntry& entry = jobs_[job];
    const JobNeeds& needs = entry.needs;
    const Estimate* estimate = estimates_.reference(needs.kind, needs.on_gpu);
    const bool is_here = std::ranges::count(device.datasets, needs.dataset) > 0;
    const int loads = is_here ? 0 : 1 + static_cast<int>(loaded_datasets_.count(needs.dataset));
    const double seconds = estimate != nullptr ? seconds_alone(needs.work, estimate->profile)
                                               : needs.work.steps * kGuessedStepSeconds;
    return std::tuple(estimate == nullptr,
                      estimate == nullptr && !estimates_.is_requested(needs.kind, needs.on_gpu),
                      entry.left * seconds -
                          loads * static_cast<double>(needs.dataset_bytes) / kFileBytesPerSecond);
  };
  // With no other device to load it instead, each data set is loaded once in any order.
  const size_t gpus = restrictions_.gpus_in_use();
  if (jobs.size() > 1 && (device.spec.gpu ? gpus : devices_.size() - gpus) > 1) {
    std::ranges::stable_sort(jobs, std::greater(), claim_of);
  }
  if (device.preloaded && queue_.contains(*device.preloaded)) {
    std::ranges::replace_if(
        jobs, [&](JobIndex job) { return queue_.share_queue(job, *device.preloaded); },
        *device.preloaded);
  }
  return jobs;
}

bool Scheduler::start_one(DeviceIndex index) {
  const Device& device = devices_[index];
  const bool is_gpu = device.spec.gpu.has_value();
  if (std::ssize(device.jobs) >= (is_gpu ? policy_.max_jobs : device.spec.cores)) {
    return false;
  }
  if (is_gpu && !device.jobs.empty()) {
    // A job that is being profiled is about to say how much room there is. So is one on another
    // type of GPU, whose share of the jobs is left for it.
    const bool has_its_share = has_unlike_gpus() && !being_profiled_.empty() &&
                               device.jobs.size() * restrictions_.gpus_in_use() >= unfinished_;
    const JobIndex first = device.jobs.front();
    if (has_its_share || (needs_profile(first) && estimate_of(first, device) == nullptr)) {
      return false;
    }
  }
  for (const JobIndex job : candidates(index)) {
    const Action action = consider(job, index);
    if (action.type == Action::Type::start) {
      // Alone means without a probe too, which could crash the process or take its memory.
      if (is_gpu && device.probed &&
          (!jobs_[job].needs.takes_any_company() || jobs_[job].needs.is_command ||
           (action.own_process && device.spec.is_exclusive))) {
        return false;
      }
      start(action);
      return true;
    }
    if (is_gpu && action.reason != Reason::unprofiled && queue_.is_news(job, action.reason)) {
      actions_.push_back(action);
    }
    if (keeps_room_for(job, index, action.reason)) {
      return false;
    }
  }
  return !is_gpu && lend_core(index);
}

/// Shorter jobs fill the room that a longer one cannot use, until they are all that is in its way.
bool Scheduler::keeps_room_for(JobIndex job, DeviceIndex index, Reason reason) {
  const auto claim = claims_.find(job);
  if (claim != claims_.end() && claim->second != index) {
    return false;
  }
  const bool is_passing = reason == Reason::slows_longest || reason == Reason::faster_gpu ||
                          reason == Reason::reserved ||
                          (reason == Reason::unprofiled &&
                           estimates_.request(jobs_[job].needs.kind, devices_[index].type) !=
                               Estimates::Request::failed);
  if (is_passing || !is_held_up_by_shorter_jobs(job, index)) {
    claims_.erase(job);
    return false;
  }
  claims_[job] = index;
  return true;
}

/// Starts a `device: any` job on a CPU, if it would end there before the GPUs are through the rest.
bool Scheduler::lend_core(DeviceIndex index) {
  const Device& device = devices_[index];
  const Jobs jobs = queue_.shortest_for_any_device();
  if (jobs.empty()) {
    return false;
  }
  double first_free = std::numeric_limits<double>::infinity();
  for (GpuTypeIndex type = kCpuType + 1; type < by_finish_.size(); ++type) {
    first_free = std::min(first_free, seconds_until_free(type));
  }
  const double spare_seconds =
      first_free + queue_.seconds_packed() / static_cast<double>(restrictions_.gpus_in_use()) -
      kWorkerStartSeconds;
  for (const JobIndex job : jobs) {
    Action action = consider(job, index);
    if (action.type != Action::Type::start || spare_seconds <= 0) {
      continue;
    }
    if (estimate_of(job, device) == nullptr) {
      probe(job, index);
    } else if (kCpuCaution * seconds_left(job, device) < spare_seconds) {
      action.reason = Reason::sooner_on_cpu;
      start(action);
      return true;
    }
  }
  return false;
}

/// Unless the device or the job is in another probe, or the kind's profile has been asked for.
void Scheduler::probe(JobIndex job, DeviceIndex index) {
  Device& device = devices_[index];
  if (device.probed || jobs_[job].is_probed ||
      estimates_.request(jobs_[job].needs.kind, device.type) != Estimates::Request::none) {
    return;
  }
  request_profile(job, device);
  device.probed = job;
  jobs_[job].is_probed = true;
  actions_.push_back({.type = Action::Type::probe,
                      .job = job,
                      .device = index,
                      .reason = Reason::unprofiled,
                      .neighbours = device.spec.gpu ? static_cast<int>(device.jobs.size()) : 0,
                      .wants_profile = true,
                      .own_process = !device.spec.gpu});
}

/// While a GPU is busy, it profiles the kinds that wait and loads its next job.
void Scheduler::look_ahead(DeviceIndex index) {
  Device& device = devices_[index];
  if (!device.spec.gpu || device.jobs.empty()) {
    return;
  }
  const JobIndex resident = device.jobs.front();
  if (estimate_of(resident, device) == nullptr || !jobs_[resident].needs.takes_any_company() ||
      jobs_[resident].needs.is_command || is_reserved(index) ||
      (device.spec.is_exclusive && needs_own_process(resident, device))) {
    return;
  }
  bool may_preload = !needs_own_process(resident, device) &&
                     !(device.preloaded && queue_.contains(*device.preloaded));
  for (const JobIndex head : candidates(index)) {
    const bool may_share = jobs_[head].needs.takes_any_company() && !jobs_[head].needs.is_command;
    if (estimate_of(head, device) == nullptr) {
      if (may_share && policy_.max_jobs > 1) {
        probe(head, index);
      }
      continue;
    }
    const std::optional<JobIndex> next = may_preload ? queue_.next_to_preload(head) : std::nullopt;
    if (!next) {
      continue;
    }
    may_preload = false;
    Jobs together = device.jobs;
    together.push_back(*next);
    if (may_share && !needs_own_process(*next, device) && memory_fits(together, device)) {
      device.preloaded = next;
      queue_.mark_preloaded(*next);
      actions_.push_back({.type = Action::Type::preload, .job = *next, .device = index});
    }
  }
}

}  // namespace packrun
