// What the scheduler does about jobs that are already running: it measures them, undoes a packing
// that loses, and moves jobs to GPUs that have run out of work.
#include <algorithm>
#include <limits>
#include <utility>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

constexpr size_t kMostReportedMixes = 1000;
constexpr int kLosingReadingsToUndo = 2;
// So that no error in the predictions can keep a job from ending.
constexpr int kMostStops = 2;
// For a lane to drain, and for the orders to go round.
constexpr double kStopSeconds = 0.25;
// A stop must save this many times what it is predicted to cost.
constexpr double kLeastReturn = 2;
constexpr int kDonorsTried = 4;

}  // namespace

void Scheduler::on_progress(JobIndex job, const ProgressReport& report) {
  JobEntry& entry = jobs_[job];
  const DeviceIndex index = entry.device.value();
  Device& device = devices_[index];
  if (entry.needs.is_command) {
    on_command_progress(job, report);
    return;
  }
  entry.left = 1 - report.fraction;
  entry.as_of = now_;
  if (device.spec.gpu && device.speed_samples.add(job, report, device.jobs.size())) {
    take_readings(index);
  }
}

void Scheduler::on_sharing(JobIndex job, const Sharing& sharing) {
  const DeviceIndex index = jobs_[job].device.value();
  Device& device = devices_[index];
  if (sharing.memory.empty() || !device.spec.gpu || needs_own_process(job, device)) {
    return;
  }
  if (std::exchange(device.sharing[job], sharing) != sharing) {
    changed_.insert(index);
  }
}

void Scheduler::on_stopped(JobIndex job, std::optional<double> saved_fraction) {
  JobEntry& entry = jobs_[job];
  if (entry.moving_to) {
    arrived_.emplace_back(job, *entry.moving_to);
  }
  saved_fraction ? on_saved(job, *saved_fraction) : on_state_lost(job);
  release(job);
  entry.left = 1 - saved_fraction.value_or(0);
  enqueue(job);
  // The GPU of each type that has the least to do may have room for it.
  for (const auto& order : by_finish_) {
    if (!order.empty()) {
      changed_.insert(order.begin()->second);
    }
  }
}

void Scheduler::on_stop_refused(JobIndex job) {
  end_stop(job);
  jobs_[job].stops = kMostStops;
}

void Scheduler::take_readings(DeviceIndex index) {
  Device& device = devices_[index];
  const Mix mix = mix_of(device.jobs);
  std::vector<double> rates(mix.entries().size());
  double gain = 0;
  double highest_gain = 0;
  bool is_comparable = true;
  for (const JobIndex job : device.jobs) {
    const SpeedSamples::Reading reading = device.speed_samples.take(job);
    const JobNeeds& needs = jobs_[job].needs;
    const Estimate* estimate = estimate_of(job, device);
    // A profile taken on a lane says nothing of the job in a process of its own.
    if (estimate == nullptr || (needs.own_process && estimate->profile.fits_lane) ||
        seconds_alone(needs.work, estimate->profile) <= 0 || needs.work.steps <= 0) {
      is_comparable = false;
      continue;
    }
    // Validations lie between the steps, so each step stands for its share of them too.
    const double step_with_scoring =
        seconds_alone(needs.work, estimate->profile) / needs.work.steps;
    rates[mix.place_of(needs.kind)] +=
        step_with_scoring / whole_step_seconds(estimate->profile) / reading.typical;
    gain += step_with_scoring / reading.typical;
    highest_gain += step_with_scoring / reading.fastest;
  }
  if (!is_comparable) {
    return;
  }
  changed_.insert(index);
  if (device.jobs.size() == 1) {
    const KindIndex kind = mix.entries().front().first;
    if (estimates_.correct_alone(kind, device.type, 1 / rates.front())) {
      queue_.rerank(kind);
      has_all_changed_ = has_all_changed_ || has_unlike_gpus();
    }
    return;
  }
  Action measurement{.type = Action::Type::measure,
                     .job = device.jobs.back(),
                     .device = index,
                     .reason = Reason::measured,
                     .neighbours = static_cast<int>(device.jobs.size()) - 1,
                     .measured_gain = gain};
  if (const std::optional<Prediction> prediction = estimates_.predict(device.type, mix)) {
    measurement.predicted_gain = prediction->gain;
    measurement.is_from_timed_trial = prediction->is_from_timed_trial;
    measurement.is_corrected = prediction->is_corrected;
  }
  if (reported_mixes_.size() < kMostReportedMixes &&
      reported_mixes_.emplace(device.type, mix).second) {
    actions_.push_back(measurement);
  }
  std::vector<double> step_seconds;
  for (size_t place = 0; place < rates.size(); ++place) {
    step_seconds.push_back(mix.entries()[place].second / rates[place]);
  }
  estimates_.correct(device.type, mix, step_seconds);
  device.losing_readings = highest_gain < 1 ? device.losing_readings + 1 : 0;
  if (policy_.asks_cost_model && device.losing_readings >= kLosingReadingsToUndo) {
    undo_packing(measurement);
  }
}

/// Leaves the longest job running. The corrected prediction then keeps the others from rejoining.
void Scheduler::undo_packing(const Action& measurement) {
  const Device& device = devices_[measurement.device];
  Jobs leaving = longest_first(device);
  leaving.erase(leaving.begin());
  std::erase_if(leaving, [&](JobIndex job) { return !may_stop(job); });
  double seconds_in_turn = 0;
  for (const JobIndex job : device.jobs) {
    seconds_in_turn += seconds_left(job, device);
  }
  const double saving = seconds_to_finish(runners_of(device.jobs, device)) - seconds_in_turn;
  if (saving > kLeastReturn * seconds_to_restart(leaving, device)) {
    for (const JobIndex job : leaving) {
      Action action = measurement;
      action.job = job;
      action.reason = Reason::does_not_pay;
      stop(action);
    }
  }
}

bool Scheduler::may_stop(JobIndex job) const {
  return !jobs_[job].needs.is_command && !jobs_[job].is_stopping && jobs_[job].stops < kMostStops;
}

/// From the order to stop these jobs until they all run again on `device`.
double Scheduler::seconds_to_restart(const Jobs& jobs, const Device& device) const {
  double seconds = kStopSeconds + (device.datasets.empty() ? kWorkerStartSeconds : 0);
  std::set<size_t> datasets(device.datasets.begin(), device.datasets.end());
  for (const JobIndex job : jobs) {
    const JobNeeds& needs = jobs_[job].needs;
    const Profile& profile = estimate_of(job, device)->profile;
    const int64_t bytes =
        2 * profile.state_bytes + (datasets.insert(needs.dataset).second ? needs.dataset_bytes : 0);
    seconds += profile.load_seconds + profile.setup_seconds +
               static_cast<double>(bytes) / kFileBytesPerSecond;
  }
  return seconds;
}

Scheduler::Jobs Scheduler::longest_first(const Device& device) const {
  Jobs jobs = device.jobs;
  std::ranges::sort(
      jobs, {}, [&](JobIndex job) { return std::pair(-seconds_left(job, device), size_t{job}); });
  return jobs;
}

void Scheduler::stop(Action action) {
  action.type = Action::Type::stop;
  jobs_[action.job].is_stopping = true;
  ++jobs_[action.job].stops;
  actions_.push_back(action);
}

/// However the order to stop turned out.
void Scheduler::end_stop(JobIndex job) {
  jobs_[job].is_stopping = false;
  if (const std::optional<DeviceIndex> target = std::exchange(jobs_[job].moving_to, std::nullopt)) {
    --devices_[*target].arrivals;
    changed_.insert(*target);
  }
}

/// A GPU that is idle by now has nothing waiting for it, so it takes from the last ones to finish.
void Scheduler::feed_idle_gpus(GpuTypeIndex type) {
  const auto& order = by_finish_[type];
  bool has_moved = true;
  while (has_moved && !order.empty() &&
         order.begin()->first == std::numeric_limits<double>::lowest()) {
    has_moved = false;
    int tried = 0;
    for (auto donor = order.rbegin(); donor != order.rend() && tried < kDonorsTried; ++donor) {
      if (donor->first - now_ < kLeastReturn * kStopSeconds) {
        break;
      }
      const Jobs& jobs = devices_[donor->second].jobs;
      if (jobs.size() < 2 ||
          std::ranges::any_of(jobs, [&](JobIndex job) { return jobs_[job].is_stopping; })) {
        continue;
      }
      ++tried;
      if (move_jobs(donor->second, order.begin()->second)) {
        has_moved = true;
        break;  // the order has changed
      }
    }
  }
}

bool Scheduler::move_jobs(DeviceIndex from, DeviceIndex to) {
  const Device& donor = devices_[from];
  Jobs staying;
  Jobs leaving;
  double excess_seconds = 0;  // of the work that stays, over the work that leaves
  for (const JobIndex job : longest_first(donor)) {
    // One that is nearly done would spend longer on the way.
    const double seconds = seconds_left(job, donor);
    const bool leaves = excess_seconds > 0 && may_stop(job) &&
                        seconds > kStopSeconds * jobs_[job].speed &&
                        consider_beside(job, to, leaving).type == Action::Type::start;
    (leaves ? leaving : staying).push_back(job);
    excess_seconds += leaves ? -seconds : seconds;
  }
  const double cost = seconds_to_restart(leaving, devices_[to]);
  const double apart = std::max(seconds_to_finish(runners_of(staying, donor)),
                                seconds_to_finish(runners_of(leaving, donor)));
  if (leaving.empty() ||
      seconds_to_finish(runners_of(donor.jobs, donor)) - apart <= kLeastReturn * cost) {
    return false;
  }
  for (const JobIndex job : leaving) {
    jobs_[job].moving_to = to;
    ++devices_[to].arrivals;
    stop({.job = job,
          .device = from,
          .reason = Reason::sooner_elsewhere,
          .neighbours = static_cast<int>(donor.jobs.size()) - 1});
  }
  refresh(to);
  return true;
}

}  // namespace packrun
