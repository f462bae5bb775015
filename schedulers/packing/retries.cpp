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

void Scheduler::on_state_found(JobIndex job, const std::optional<std::string>& gpu_model,
                               double fraction) {
  JobEntry& entry = jobs_[job];
  entry.has_state = true;
  const auto place = std::find_if(devices_.begin(), devices_.end(), [&](const Device& device) {
    return device.spec.gpu ? entry.needs.on_gpu && device.spec.gpu->model == gpu_model
                           : !gpu_model && (!entry.needs.on_gpu || entry.needs.may_use_cpu);
  });
  if (place != devices_.end()) {
    entry.state_model = place->model;
  }
  entry.saved_fraction = fraction;
  entry.left = 1 - fraction;
  requeue(job);
}

void Scheduler::on_saved(JobIndex job, double fraction) {
  JobEntry& entry = jobs_[job];
  entry.has_state = true;
  entry.state_model = devices_[entry.device.value()].model;
  entry.saved_fraction = fraction;
}

void Scheduler::on_state_lost(JobIndex job) {
  JobEntry& entry = jobs_[job];
  entry.has_state = false;
  entry.state_model.reset();
  entry.saved_fraction = 0;
  if (line_.contains(job)) {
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
  MemoryCorrection& lesson = lessons_[entry.needs.kind];
  // One shortage often failures_in_a_row several jobs, and must count once.
  if (entry.started_as < lesson.starts_before) {
    return;
  }
  lesson.starts_before = starts_;
  const int crowd = entry.crowd;
  if (!device.spec.gpu) {
    lesson.cores = 2 * std::clamp(cores_of(job), device.spec.cores / crowd, device.spec.cores);
  } else if (const Estimate* estimate = estimate_of(job, device)) {
    const double share =
        std::max(static_cast<double>(estimate->profile.memory_bytes),
                 kUsableMemoryShare * static_cast<double>(device.spec.gpu->memory_bytes) / crowd);
    estimates_.correct_memory(entry.needs.kind, device.model,
                              static_cast<int64_t>(kMemoryGrowth * share));
  }
}

void Scheduler::confine(JobIndex job, size_t circle, std::vector<DeviceIndex> shunned) {
  jobs_[job].needs.circle = circle;
  if (shunned.empty()) {
    shunned_.erase(job);
  } else {
    shunned_[job] = std::move(shunned);
  }
  requeue(job);
}

bool Scheduler::retire(DeviceIndex index) {
  Device& device = devices_[index];
  if (!device.spec.gpu || device.is_retired || gpu_count_ == 1) {
    return false;
  }
  device.is_retired = true;
  --gpu_count_;
  refresh(index);
  std::erase_if(claims_, [&](const auto& claim) { return claim.second == index; });
  for (JobIndex job = 0; job < jobs_.size(); ++job) {
    if (jobs_[job].state_model == device.model) {
      requeue(job);
    }
  }
  has_all_changed_ = true;
  return true;
}

std::vector<DeviceIndex> Scheduler::peers_of(DeviceIndex index) const {
  std::vector<DeviceIndex> peers;
  for (DeviceIndex other = 0; other < devices_.size(); ++other) {
    const Device& device = devices_[other];
    if (other != index && device.spec.gpu && device.model == devices_[index].model &&
        !device.is_retired) {
      peers.push_back(other);
    }
  }
  return peers;
}

bool Scheduler::is_in_use(GpuTypeIndex model) const {
  return std::any_of(devices_.begin(), devices_.end(), [&](const Device& device) {
    return device.model == model && !device.is_retired;
  });
}

int Scheduler::cores_of(JobIndex job) const {
  const JobNeeds& needs = jobs_[job].needs;
  return std::max(needs.threads, lessons_[needs.kind].cores);
}

/// Not if that would leave the job nowhere to go.
bool Scheduler::avoids(JobIndex job, DeviceIndex index) const {
  const auto found = shunned_.find(job);
  const auto is_shunned = [&](DeviceIndex device) {
    return std::ranges::count(found->second, device) > 0;
  };
  return found != shunned_.end() && is_shunned(index) &&
         !std::ranges::all_of(peers_of(index), is_shunned);
}

/// For a job whose needs have changed, if it is waiting.
void Scheduler::requeue(JobIndex job) {
  if (line_.contains(job)) {
    line_.remove(job);
    enqueue(job);
  }
  has_all_changed_ = true;
}

}  // namespace packrun
