// What the scheduler does about faults: it keeps saved states in view, keeps suspects apart, leaves
// more memory, and gives up GPUs.
#include <algorithm>
#include <utility>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

// After a shortage, a kind is taken to need this many times its share of the GPU.
constexpr double kMemoryGrowth = 1.5;

}  // namespace

void Scheduler::on_state_found(JobIndex job, const std::optional<std::string>& gpu_type,
                               double fraction) {
  JobEntry& entry = jobs_[job];
  entry.has_state = true;
  const auto place = std::find_if(devices_.begin(), devices_.end(), [&](const Device& device) {
    return device.spec.gpu ? entry.needs.on_gpu && device.spec.gpu->gpu_type == gpu_type
                           : !gpu_type && (!entry.needs.on_gpu || entry.needs.may_use_cpu);
  });
  if (place != devices_.end()) {
    entry.state_type = place->type;
  }
  entry.saved_fraction = fraction;
  entry.left = 1 - fraction;
  requeue(job);
}

void Scheduler::on_saved(JobIndex job, double fraction) {
  JobEntry& entry = jobs_[job];
  entry.has_state = true;
  entry.state_type = devices_[entry.device.value()].type;
  entry.saved_fraction = fraction;
}

void Scheduler::on_state_lost(JobIndex job) {
  JobEntry& entry = jobs_[job];
  entry.has_state = false;
  entry.state_type.reset();
  entry.saved_fraction = 0;
  if (queue_.contains(job)) {
    entry.left = 1;
    requeue(job);
  }
}

void Scheduler::on_returned(JobIndex job, Retry retry) {
  JobEntry& entry = jobs_[job];
  if (retry == Retry::in_own_process) {
    // A profile taken on a lane says nothing of how the job behaves in a process of its own.
    entry.needs.may_share =
        entry.needs.may_share && needs_own_process(job, devices_[entry.device.value()]);
    entry.needs.own_process = true;
  }
  release(job);
  entry.left = 1 - entry.saved_fraction;
  enqueue(job);
  has_all_changed_ = true;
}

void Scheduler::on_short_of_memory(JobIndex job) {
  const JobEntry& entry = jobs_[job];
  const Device& device = devices_[entry.device.value()];
  MemoryCorrection& correction = memory_corrections_[entry.needs.kind];
  // One shortage often strikes several jobs, and must count once.
  if (entry.started_as < correction.starts_before) {
    return;
  }
  correction.starts_before = starts_;
  const int jobs = entry.peak_jobs_on_device;
  if (!device.spec.gpu) {
    correction.cores = 2 * std::clamp(cores_of(job), device.spec.cores / jobs, device.spec.cores);
  } else if (entry.needs.is_command) {
    // It may have been the host's memory too.
    int& most = command_kinds_[{entry.needs.kind, device.type}].most_together;
    most = std::clamp(static_cast<int>(jobs / kMemoryGrowth), 1, most);
  } else if (const Estimate* estimate = estimate_of(job, device)) {
    const double share = std::max(static_cast<double>(estimate->profile.memory_bytes),
                                  usable_gpu_bytes(device.spec) / jobs);
    estimates_.correct_memory(entry.needs.kind, device.type,
                              static_cast<int64_t>(kMemoryGrowth * share));
  }
}

void Scheduler::confine(JobIndex job, size_t isolation_group, std::vector<DeviceIndex> avoided) {
  jobs_[job].needs.isolation_group = isolation_group;
  restrictions_.keep_from(job, std::move(avoided));
  requeue(job);
}

bool Scheduler::retire(DeviceIndex index) {
  if (!can_spare(index) || !restrictions_.retire(index)) {
    return false;
  }
  refresh(index);
  std::erase_if(claims_, [&](const auto& claim) { return claim.second == index; });
  for (JobIndex job = 0; job < jobs_.size(); ++job) {
    if (jobs_[job].state_type == devices_[index].type) {
      requeue(job);
    }
  }
  has_all_changed_ = true;
  return true;
}

int Scheduler::cores_of(JobIndex job) const {
  const JobNeeds& needs = jobs_[job].needs;
  return std::max(needs.threads, memory_corrections_[needs.kind].cores);
}

/// For a job whose needs have changed, if it is waiting.
void Scheduler::requeue(JobIndex job) {
  if (queue_.contains(job)) {
    queue_.remove(job);
    enqueue(job);
  }
  has_all_changed_ = true;
}

}  // namespace packrun
