#include "runner/simulator/simulator.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace packrun {
namespace {

// The most that a worker queues on a lane, to ride out another job's set-up.
constexpr int kMostQueuedSteps = 720;

}  // namespace

double Simulator::Lane::fraction_done() const {
  return whole_seconds > 0 ? std::clamp(1 - seconds_left / whole_seconds, 0.0, 1.0) : 0;
}

Simulator::Simulator(const Workload& workload, const SpeedModel& speed_model,
                     SimulatorOptions options)
    : workload_(&workload),
      speed_model_(&speed_model),
      options_(options),
      devices_(workload.devices.size()),
      jobs_(workload.jobs.size()) {
  for (DeviceIndex index = 0; index < devices_.size(); ++index) {
    by_rank_and_gpu_[{workload.devices[index].rank, workload.devices[index].gpu}] = index;
  }
}

void Simulator::deliver(int rank, const Message& order) {
  if (const auto* start_job = std::get_if<StartJob>(&order)) {
    start(by_rank_and_gpu_.at({rank, start_job->gpu}), *start_job);
  } else if (const auto* hint = std::get_if<PreloadJob>(&order)) {
    const DeviceIndex index = by_rank_and_gpu_.at({rank, hint->gpu});
    devices_[index].preloaded = {hint->index, load(index, hint->index)};
  } else if (const auto* stop_job = std::get_if<StopJob>(&order)) {
    stop(stop_job->index);
  }
}

std::vector<Envelope> Simulator::poll(std::chrono::microseconds /*timeout*/) {
  for (const DeviceIndex index : std::exchange(disturbed_, {})) {
    reschedule(index);
  }
  while (!events_.empty() && (news_.empty() || events_.begin()->first <= now_)) {
    const auto [time, index] = *events_.begin();
    now_ = time;
    handle_events(index);
    reschedule(index);
  }
  if (news_.empty()) {
    throw std::logic_error("the scheduler left jobs waiting with every device idle");
  }
  return std::exchange(news_, {});
}

void Simulator::start(DeviceIndex index, const StartJob& order) {
  advance(index);
  Device& device = devices_[index];
  const JobNeeds& needs = workload_->jobs[order.index].needs;
  const Profile& costs = speed_model_->costs(needs.kind, index);
  Lane lane{.job = order.index,
            .kind = needs.kind,
            .costs = &costs,
            .whole_seconds = seconds_alone(needs.work, costs),
            .is_probe = order.probe_only,
            .wants_profile = order.wants_profile,
            .own_process = order.own_process};
  lane.seconds_left = lane.whole_seconds * (order.resumes ? 1 - jobs_[lane.job].saved_fraction : 1);
  if (order.own_process ? order.wants_profile && !needs.is_command
                        : device.checked_kinds.insert(needs.kind).second) {
    lane.check_seconds = speed_model_->check_seconds(needs.kind, index);
  }
  const double preparation = lane.check_seconds + (order.probe_only ? 0 : costs.setup_seconds);
  const double restoring =
      order.resumes ? 2 * static_cast<double>(costs.state_bytes) / kFileBytesPerSecond : 0;
  if (order.own_process) {
    lane.ready_at = now_ + costs.load_seconds + restoring + preparation;
    if (!needs.is_command && needs.gpus > 0) {
      lane.ready_at += options_.worker_start_seconds;
    } else if (!needs.is_command &&
               std::ranges::count_if(device.lanes, &Lane::own_process) == device.own_workers) {
      ++device.own_workers;
      lane.ready_at += seconds_to_launch(index);
    }
  } else {
    const bool is_preloaded = device.preloaded && device.preloaded->first == lane.job;
    const double loaded_at =
        is_preloaded ? std::exchange(device.preloaded, {})->second : load(index, lane.job);
    lane.ready_at = std::max({now_, loaded_at + restoring, device.driver_free_at}) + preparation;
    device.driver_free_at = lane.ready_at;
  }
  if (!order.probe_only) {
    jobs_[lane.job].outcome.device = index;
  }
  device.lanes.push_back(lane);
  disturbed_.insert(index);
}

void Simulator::stop(JobIndex job) {
  const DeviceIndex index = jobs_[job].outcome.device;
  std::vector<Lane>& lanes = devices_[index].lanes;
  const auto lane = std::ranges::find_if(
      lanes, [&](const Lane& other) { return other.job == job && !other.is_probe; });
  if (lane == lanes.end()) {
    throw std::logic_error("the scheduler stopped a job that was not running");
  }
  if (!speed_model_->can_keep_state(lane->kind)) {
    tell(index, StopRefused{job, "the model has state of its own"});
    return;
  }
  advance(index);
  jobs_[job].saved_fraction = lane->fraction_done();
  tell(index, JobStopped{job, lane->fraction_done() > 0, lane->fraction_done()});
  lanes.erase(lane);
  disturbed_.insert(index);
}

double Simulator::seconds_to_launch(DeviceIndex index) {
  const bool has_spare = ranks_without_spare_.insert(workload_->devices[index].rank).second;
  return has_spare ? 0 : options_.worker_start_seconds;
}

double Simulator::load(DeviceIndex index, JobIndex job) {
  Device& device = devices_[index];
  const JobNeeds& needs = workload_->jobs[job].needs;
  double& free_at = device.loader_free_at;
  free_at = std::max(free_at, now_) + speed_model_->costs(needs.kind, index).load_seconds;
  if (!std::exchange(device.has_shared_worker, true)) {
    free_at += seconds_to_launch(index);
  }
  // The first device's worker read the data when it checked the manifest.
  if (index > 0 && device.datasets.insert(needs.dataset).second) {
    free_at += static_cast<double>(needs.dataset_bytes) / kFileBytesPerSecond;
  }
  return free_at;
}

void Simulator::advance(DeviceIndex index) {
  Device& device = devices_[index];
  const double elapsed = now_ - std::exchange(device.as_of, now_);
  for (Lane& lane : device.lanes) {
    lane.seconds_left -= elapsed * lane.speed;
  }
}

void Simulator::handle_events(DeviceIndex index) {
  advance(index);
  Device& device = devices_[index];
  // Against rounding, which would leave a sliver that takes no time at all.
  const double slack = 1e-12 * (1 + now_);
  std::erase_if(device.lanes, [&](const Lane& lane) {
    if (!lane.is_running || lane.seconds_left > slack) {
      return false;
    }
    jobs_[lane.job].outcome.end_seconds = now_;
    tell(index, JobEnded{lane.job, {.state = JobState::done}});
    return true;
  });
  for (Lane& lane : device.lanes) {
    if (!lane.is_running && lane.ready_at <= now_) {
      finish_set_up(index, lane);
    }
  }
  const bool on_gpu = workload_->devices[index].spec.gpu.has_value();
  std::erase_if(device.lanes, [&](const Lane& lane) {
    const bool is_uncapturable = on_gpu && !lane.own_process && !lane.costs->fits_lane;
    if (!lane.is_running || !(lane.is_probe || is_uncapturable)) {
      return false;
    }
    tell(index, lane.is_probe ? Message(ProbeEnded{lane.job})
                              : AttemptFailed{lane.job, RetryCause::not_capturable});
    return true;
  });
  if (!options_.progress_seconds || device.next_progress > now_) {
    return;
  }
  device.next_progress = now_ + *options_.progress_seconds;
  for (Lane& lane : device.lanes) {
    if (lane.is_running) {
      const double steps = lane.fraction_done() * workload_->jobs[lane.job].needs.work.steps;
      const auto whole_steps = static_cast<int64_t>(steps);
      const double step_seconds = lane.whole_seconds / workload_->jobs[lane.job].needs.work.steps;
      const double since_last =
          lane.speed > 0 ? (steps - static_cast<double>(whole_steps)) * step_seconds / lane.speed
                         : 0;
      tell(index, JobProgress{lane.job, lane.fraction_done(), whole_steps, now_ - since_last,
                              std::exchange(lane.is_steady, true)});
    }
  }
}

/// The time that the other lanes stood still is added to their work.
void Simulator::finish_set_up(DeviceIndex index, Lane& lane) {
  const double setup_seconds = lane.is_probe ? 0 : lane.costs->setup_seconds;
  for (Lane& other : devices_[index].lanes) {
    if (other.is_running && !other.own_process && !lane.own_process) {
      const double queued = kMostQueuedSteps * other.costs->step_seconds;
      other.seconds_left +=
          lane.check_seconds * other.speed + std::max(0.0, setup_seconds * other.speed - queued);
      other.is_steady = other.is_steady && lane.check_seconds == 0;
    }
  }
  lane.is_running = true;
  if (lane.wants_profile) {
    tell(index, JobProfiled{lane.job, speed_model_->profile(lane.kind, index), lane.is_probe});
  }
}

void Simulator::reschedule(DeviceIndex index) {
  Device& device = devices_[index];
  const bool on_gpu = workload_->devices[index].spec.gpu.has_value();
  Mix mix;
  int running = 0;
  for (const Lane& lane : device.lanes) {
    if (lane.is_running && on_gpu) {
      mix.add(lane.kind);
      ++running;
    }
  }
  const std::vector<double> speeds =
      running > 1 ? speed_model_->speeds(mix, index) : std::vector{1.0};
  if (device.next_event) {
    events_.erase({*std::exchange(device.next_event, std::nullopt), index});
  }
  const auto expect = [&](double time) {
    device.next_event = std::max(now_, std::min(time, device.next_event.value_or(time)));
  };
  for (Lane& lane : device.lanes) {
    if (!lane.is_running) {
      expect(lane.ready_at);
      continue;
    }
    lane.speed = speeds[mix.place_of(lane.kind)];
    int& most = jobs_[lane.job].outcome.max_co_runners;
    most = std::max(most, running - 1);
    expect(now_ + lane.seconds_left / lane.speed);
    if (options_.progress_seconds) {
      expect(device.next_progress);
    }
  }
  if (device.next_event) {
    events_.emplace(*device.next_event, index);
  }
}

void Simulator::tell(DeviceIndex index, Message message) {
  news_.push_back({workload_->devices[index].rank, std::move(message)});
}

}  // namespace packrun
