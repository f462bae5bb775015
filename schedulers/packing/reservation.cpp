// Jobs on several GPUs. The first of them that cannot start reserves as many as it needs, and those
// then take only jobs that will be over in time. All other GPUs work on.
#include <algorithm>
#include <tuple>
#include <utility>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

constexpr size_t kWideJobsTried = 16;
// A job that overruns in a gap keeps several GPUs waiting.
constexpr double kGapCaution = 1.25;

}  // namespace

bool Scheduler::is_free(DeviceIndex index) const {
  const Device& device = devices_[index];
  return device.jobs.empty() && !device.lent_to && !device.probed && device.arrivals == 0;
}

bool Scheduler::is_reserved(DeviceIndex index) const {
  return reservation_ && std::ranges::count(reservation_->gpus, index) > 0;
}

/// On the node where it could start first. Once it has reserved GPUs, it gives one up only for a
/// free one, or it might wait for ever. Empty if another job's reservation leaves too few.
std::vector<DeviceIndex> Scheduler::gpus_for(JobIndex job) const {
  const auto wanted = static_cast<size_t>(jobs_[job].needs.gpus);
  const bool has_reserved = reservation_ && reservation_->job == job;
  const auto wait_for = [&](DeviceIndex index) {
    return is_free(index)
               ? std::tuple(0, 0.0)
               : std::tuple(is_reserved(index) ? 1 : 2, devices_[index].finish.value_or(0));
  };
  std::vector<DeviceIndex> best;
  for (auto [node, gpus] : gpus_by_node_) {
    std::erase_if(gpus, [&](DeviceIndex index) {
      return restrictions_.is_retired(index) || (is_reserved(index) && !has_reserved);
    });
    if (gpus.size() >= wanted) {
      std::ranges::stable_sort(gpus, {}, wait_for);
      gpus.resize(wanted);
      best = best.empty() || wait_for(gpus.back()) < wait_for(best.back()) ? gpus : best;
    }
  }
  std::ranges::sort(best);
  return best;
}

void Scheduler::place_wide_jobs() {
  if (reservation_) {
    place_wide_job(reservation_->job);
  }
  size_t waiting = 0;
  for (auto next = wide_jobs_.begin(); next != wide_jobs_.end() && waiting < kWideJobsTried;) {
    waiting += place_wide_job(*next++) ? 0 : 1;
  }
}

/// Returns whether it has started.
bool Scheduler::place_wide_job(JobIndex job) {
  const std::vector<DeviceIndex> gpus = gpus_for(job);
  if (gpus.empty()) {
    return false;
  }
  const bool can_start = std::ranges::all_of(gpus, [&](DeviceIndex gpu) { return is_free(gpu); });
  Action action{.type = can_start ? Action::Type::start : Action::Type::wait,
                .job = job,
                .device = gpus.front(),
                .reason = can_start ? Reason::whole_gpus : Reason::reserves_gpus,
                .own_process = true,
                .gpus = gpus};
  std::vector<DeviceIndex> affected = gpus;
  if (reservation_ && reservation_->job == job) {
    affected.insert(affected.end(), reservation_->gpus.begin(), reservation_->gpus.end());
    reservation_->gpus = gpus;
    if (can_start) {
      reservation_.reset();
    }
  } else if (!can_start && !reservation_) {
    reservation_ = {job, gpus};
    actions_.push_back(action);
  } else if (!can_start) {
    return false;
  }
  if (can_start) {
    for (const DeviceIndex gpu : std::span(gpus).subspan(1)) {
      devices_[gpu].lent_to = job;
    }
    start(std::move(action));
  }
  for (const DeviceIndex gpu : affected) {
    refresh(gpu);
    changed_.insert(gpu);
  }
  return can_start;
}

/// Whether the job would end on a reserved GPU before the others of the reservation are free.
bool Scheduler::fits_gap(JobIndex job, const Device& device) const {
  double end_of_gap = now_;
  for (const DeviceIndex gpu : reservation_.value().gpus) {
    // Jobs that fill gaps must not make them longer.
    if (std::ranges::none_of(devices_[gpu].jobs,
                             [&](JobIndex each) { return jobs_[each].fills_gap; })) {
      end_of_gap = std::max(end_of_gap, devices_[gpu].finish.value_or(now_));
    }
  }
  const bool has_length = jobs_[job].needs.is_command ? command_kind(job, device).timed > 0
                                                      : estimate_of(job, device) != nullptr;
  Jobs together = device.jobs;
  together.push_back(job);
  return has_length && estimate_of(job, device) != nullptr &&
         now_ + kGapCaution * seconds_to_finish(runners_of(together, device)) < end_of_gap;
}

/// Whether some node would still have GPUs enough for the widest job.
bool Scheduler::can_spare(DeviceIndex index) const {
  return widest_job_ < 2 || std::ranges::any_of(gpus_by_node_, [&](const auto& node) {
           return std::ranges::count_if(node.second, [&](DeviceIndex gpu) {
                    return gpu != index && !restrictions_.is_retired(gpu);
                  }) >= widest_job_;
         });
}

}  // namespace packrun
