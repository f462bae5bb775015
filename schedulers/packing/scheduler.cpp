#include "schedulers/packing/scheduler.h"

#include <algorithm>
#include <cassert>
#include <limits>
#include <utility>

namespace packrun {
namespace {

constexpr size_t kRememberedDatasets = 8;

}  // namespace

Scheduler::Scheduler(Policy policy, std::vector<DeviceSpec> devices)
    : policy_(policy), estimates_(policy.max_jobs) {
  for (DeviceSpec& spec : devices) {
    const GpuTypeIndex type = estimates_.type_of(spec.gpu);
    restrictions_.add_device(type);
    if (spec.gpu) {
      gpus_by_node_[spec.node].push_back(devices_.size());
    }
    devices_.push_back({std::move(spec), type});
  }
  by_finish_.resize(estimates_.type_count());
}

void Scheduler::add_job(JobIndex job, const JobNeeds& needs) {
  estimates_.add_kind(needs.kind);
  memory_corrections_.resize(estimates_.kind_count());
  jobs_.resize(std::max(jobs_.size(), job + 1));
  jobs_[job].needs = needs;
  widest_job_ = std::max(widest_job_, is_wide(job) ? needs.gpus : 0);
  ++unfinished_;
  enqueue(job);
  has_all_changed_ = true;
}

void Scheduler::on_profiled(JobIndex job, DeviceIndex device, const Profile& profile) {
  const KindIndex kind = jobs_[job].needs.kind;
  if (estimates_.learn(kind, devices_[device].type, profile)) {
    if (jobs_[job].needs.is_command) {
      command_kinds_[{kind, devices_[device].type}] = {load_of(profile), profile.step_seconds};
    }
    queue_.rerank(kind);
    has_all_changed_ = true;
  }
  if (being_profiled_.erase(job) > 0 && being_profiled_.empty()) {
    has_all_changed_ = true;
  }
}

void Scheduler::on_probe_ended(DeviceIndex index) {
  Device& device = devices_[index];
  const JobIndex job = std::exchange(device.probed, std::nullopt).value();
  jobs_[job].is_probed = false;
  give_up_profile(job, device);
  changed_.insert(index);
  // Another type may have been waiting to probe the same job.
  has_all_changed_ = has_all_changed_ || has_unlike_gpus();
}

void Scheduler::on_ended(JobIndex job) {
  release(job);
  --unfinished_;
}

std::vector<Action> Scheduler::decide() {
  // A job may have ended or been set back since the reading that called for its stop.
  std::erase_if(actions_, [&](const Action& action) {
    return action.type == Action::Type::stop && !jobs_[action.job].is_stopping;
  });
  if (std::exchange(has_all_changed_, false)) {
    for (DeviceIndex device = 0; device < devices_.size(); ++device) {
      changed_.insert(changed_.end(), device);
    }
  }
  if (changed_.empty()) {
    return std::exchange(actions_, {});
  }
  // A start can change another device, by ending a claim on it.
  while (!changed_.empty()) {
    place_wide_jobs();
    fill_changed_devices();
  }
  for (GpuTypeIndex type = kCpuType + 1; type < by_finish_.size(); ++type) {
    feed_idle_gpus(type);
  }
  return std::exchange(actions_, {});
}

const Estimate* Scheduler::estimate_of(JobIndex job, const Device& device) const {
  return estimates_.find(jobs_[job].needs.kind, device.type);
}

bool Scheduler::needs_own_process(JobIndex job, const Device& device) const {
  const Estimate* estimate = estimate_of(job, device);
  return !device.spec.gpu || jobs_[job].needs.own_process || jobs_[job].needs.is_command ||
         jobs_[job].needs.gpus > 0 || (estimate != nullptr && !estimate->profile.fits_lane);
}

double Scheduler::seconds_left(JobIndex job, const Device& device) const {
  const JobEntry& entry = jobs_[job];
  const Estimate* estimate = estimate_of(job, device);
  if (estimate == nullptr) {
    return 0;
  }
  return std::max(0.0, entry.left * seconds_alone(entry.needs.work, estimate->profile) -
                           entry.speed * (now_ - entry.as_of));
}

Mix Scheduler::mix_of(const Jobs& jobs) const {
  Mix mix;
  for (const JobIndex job : jobs) {
    mix.add(jobs_[job].needs.kind);
  }
  return mix;
}

std::vector<Runner> Scheduler::runners_of(const Jobs& jobs, const Device& device) const {
  const Mix mix = mix_of(jobs);
  const std::optional<Prediction> prediction =
      jobs.empty() ? std::nullopt : estimates_.predict(device.type, mix);
  std::vector<Runner> runners;
  runners.reserve(jobs.size());
  for (const JobIndex job : jobs) {
    // With no prediction, they are taken to gain nothing.
    runners.push_back({seconds_left(job, device),
                       prediction ? prediction->speeds[mix.place_of(jobs_[job].needs.kind)]
                                  : 1 / static_cast<double>(jobs.size())});
  }
  return runners;
}

double Scheduler::seconds_until_free(GpuTypeIndex type) const {
  return by_finish_[type].empty() ? 0 : std::max(0.0, by_finish_[type].begin()->first - now_);
}

void Scheduler::enqueue(JobIndex job) {
  JobEntry& entry = jobs_[job];
  if (entry.state_type && !restrictions_.is_in_use(*entry.state_type)) {
    entry.state_type.reset();
  }
  if (is_wide(job)) {
    wide_jobs_.insert(job);
    return;
  }
  JobNeeds needs = entry.needs;
  needs.on_gpu = needs.on_gpu && entry.state_type != kCpuType;
  queue_.add(job, needs, entry.left, entry.state_type);
}

void Scheduler::request_profile(JobIndex job, const Device& device) {
  const KindIndex kind = jobs_[job].needs.kind;
  if (estimates_.request(kind, device.type) == Estimates::Request::none) {
    estimates_.set_request(kind, device.type, Estimates::Request::pending);
    queue_.rerank(kind);
  }
}

void Scheduler::give_up_profile(JobIndex job, const Device& device) {
  if (estimate_of(job, device) == nullptr) {
    estimates_.set_request(jobs_[job].needs.kind, device.type, Estimates::Request::failed);
  }
}

void Scheduler::start(Action action) {
  JobEntry& entry = jobs_[action.job];
  Device& device = devices_[action.device];
  if (wide_jobs_.erase(action.job) == 0) {
    queue_.remove(action.job);
  }
  if (const auto claim = claims_.extract(action.job)) {
    changed_.insert(claim.mapped());
  }
  if (action.wants_profile) {
    request_profile(action.job, device);
    if (device.spec.gpu) {
      being_profiled_.insert(action.job);
    }
  }
  action.resumes = entry.has_state;
  entry.started_as = starts_++;
  entry.peak_jobs_on_device = 0;
  entry.fills_gap = is_reserved(action.device);
  entry.started_at = now_;
  entry.slowest_speed = 1;
  entry.starts_alone = action.wants_profile;
  entry.has_progressed = false;
  entry.paced_from.reset();
  entry.device = action.device;
  entry.max_co_runners = action.resumes ? entry.max_co_runners : 0;
  device.jobs.push_back(action.job);
  for (const JobIndex job : device.jobs) {
    jobs_[job].max_co_runners = std::max(jobs_[job].max_co_runners, action.neighbours);
    jobs_[job].peak_jobs_on_device =
        std::max(jobs_[job].peak_jobs_on_device, static_cast<int>(device.jobs.size()));
  }
  device.speed_samples.reset();
  device.losing_readings = 0;
  std::erase(device.datasets, entry.needs.dataset);
  device.datasets.insert(device.datasets.begin(), entry.needs.dataset);
  device.datasets.resize(std::min(device.datasets.size(), kRememberedDatasets));
  loaded_datasets_.insert(entry.needs.dataset);
  actions_.push_back(action);
}

void Scheduler::release(JobIndex job) {
  JobEntry& entry = jobs_[job];
  const DeviceIndex index = std::exchange(entry.device, std::nullopt).value();
  Device& device = devices_[index];
  [[maybe_unused]] const size_t erased = std::erase(device.jobs, job);
  assert(erased == 1);
  device.sharing.erase(job);
  entry.speed = 0;
  if (is_wide(job)) {
    for (const DeviceIndex gpu : gpus_by_node_[device.spec.node]) {
      if (devices_[gpu].lent_to == job) {
        devices_[gpu].lent_to.reset();
        changed_.insert(gpu);
      }
    }
  }
  end_stop(job);
  if (being_profiled_.erase(job) > 0) {
    give_up_profile(job, device);
    has_all_changed_ = has_all_changed_ || being_profiled_.empty();
  }
  device.speed_samples.reset();
  device.losing_readings = 0;
  changed_.insert(index);
}

/// Brings a GPU's jobs up to now, and gives them the speeds that they have from now on.
void Scheduler::refresh(DeviceIndex index) {
  Device& device = devices_[index];
  const std::vector<Runner> runners = runners_of(device.jobs, device);
  for (size_t place = 0; place < runners.size(); ++place) {
    JobEntry& entry = jobs_[device.jobs[place]];
    const Estimate* estimate = estimate_of(device.jobs[place], device);
    const double whole =
        estimate != nullptr ? seconds_alone(entry.needs.work, estimate->profile) : 0;
    entry.left = whole > 0 ? runners[place].seconds_left / whole : entry.left;
    entry.speed = whole > 0 ? runners[place].speed : 0;
    entry.slowest_speed = std::min(entry.slowest_speed, runners[place].speed);
    entry.as_of = now_;
  }
  auto& order = by_finish_[device.type];
  if (device.finish) {
    order.erase({*device.finish, index});
  }
  if (restrictions_.is_retired(index)) {
    return;
  }
  const bool is_idle =
      device.jobs.empty() && device.arrivals == 0 && !device.lent_to && !is_reserved(index);
  device.finish =
      is_idle ? std::numeric_limits<double>::lowest() : now_ + seconds_to_finish(runners);
  if (device.lent_to) {
    device.finish =
        std::max(now_, devices_[jobs_[*device.lent_to].device.value()].finish.value_or(now_));
  }
  order.emplace(*device.finish, index);
}

}  // namespace packrun
