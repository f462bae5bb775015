// The scheduler's verdict on whether a job may join those on a device.
#include <algorithm>
#include <set>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

// A job that adds less than this share of what each neighbour does only delays their results and
// takes memory.
constexpr double kLeastContribution = 0.04;
constexpr int64_t kProcessBytes = int64_t{768} << 20;
// Predicted times within this factor are taken to be the same.
constexpr double kAlike = 1.1;
// A job can be the run's tail if it has this many times a newcomer's work left.
constexpr double kTailRatio = 2;
constexpr double kLeastDelay = 1.002;

}  // namespace

Action Scheduler::consider(JobIndex job, DeviceIndex index) const {
  const Device& device = devices_[index];
  Action action = consider_beside(job, index, device.jobs);
  if (action.reason == Reason::idle_gpu && is_sooner_on_other_type(job, device)) {
    action.type = Action::Type::wait;
    action.reason = Reason::faster_gpu;
  } else if (action.reason == Reason::under_occupied && would_lengthen_tail(job, device)) {
    action.type = Action::Type::wait;
    action.reason = Reason::slows_longest;
  } else if (action.reason == Reason::too_little_gain && *action.predicted_gain >= kLeastGain &&
             is_held_up_by_shorter_jobs(job, index)) {
    // A large job lowers the sum of small ones' speeds whenever it runs, and it has to run.
    action.type = Action::Type::start;
    action.reason = Reason::longest_first;
  }
  if (device.lent_to || (is_reserved(index) && !fits_gap(job, device))) {
    action.type = Action::Type::wait;
    action.reason = device.lent_to ? Reason::does_not_share : Reason::reserved;
  }
  return action;
}

Action Scheduler::consider_beside(JobIndex job, DeviceIndex index, const Jobs& residents) const {
  const Device& device = devices_[index];
  const JobNeeds& needs = jobs_[job].needs;
  Action action{.job = job, .device = index, .own_process = needs_own_process(job, device)};
  const auto verdict = [&](bool starts, Reason yes, Reason no) {
    action.type = starts ? Action::Type::start : Action::Type::wait;
    action.reason = starts ? yes : no;
    return action;
  };
  const bool is_profiled = estimate_of(job, device) != nullptr;
  if (!device.spec.gpu) {
    int threads = command_cores(job, device) + (device.probed ? cores_of(*device.probed) : 0);
    for (const JobIndex running : residents) {
      threads += command_cores(running, device);
    }
    // Here a profile serves only to order the kind's other jobs among other kinds.
    action.wants_profile = !is_profiled && !needs.is_command &&
                           !estimates_.is_requested(needs.kind, false) &&
                           estimates_.kind_count() > 1 && queue_.queue_length(job) > 1;
    return verdict((residents.empty() && !device.probed) ||
                       (threads <= device.spec.cores && host_memory_fits(job, residents, device)),
                   Reason::free_cores, Reason::no_free_core);
  }
  action.neighbours = static_cast<int>(residents.size());
  // A command costs nothing to measure, and the next of its kind may have other parameters.
  action.wants_profile = needs.is_command
                             ? residents.empty() && needs.may_share && policy_.max_jobs > 1
                             : !is_profiled && !action.own_process;
  if (residents.empty()) {
    action.predicted_gain = 1;
    return action;
  }
  if (const std::optional<Reason> obstacle = obstacle_to_sharing(job, device, residents)) {
    return verdict(false, *obstacle, *obstacle);
  }
  if (needs.is_command) {
    return consider_command(action, device, residents);
  }
  Jobs together = residents;
  together.push_back(job);
  if (const std::optional<Prediction> with = estimates_.predict(device.type, mix_of(together))) {
    action.predicted_gain = with->gain;
    action.is_from_timed_trial = with->is_from_timed_trial;
    action.is_corrected = with->is_corrected;
  }
  if (const bool fits = memory_fits(together, device); !fits || !policy_.asks_cost_model) {
    return verdict(fits, Reason::fixed_count, Reason::too_little_memory);
  }
  if (joins_a_pass(job, device, residents)) {
    action.predicted_gain.reset();  // the profile is of a job that runs its trunk itself
    return verdict(true, Reason::shares_trunk, Reason::shares_trunk);
  }
  if (!action.predicted_gain) {
    return verdict(false, Reason::unknown_load, Reason::unknown_load);
  }
  const double without = estimates_.predict(device.type, mix_of(residents)).value().gain;
  const double least = is_last_round(residents, device) ? 0 : kLeastContribution;
  const bool contributes =
      action.neighbours == 1 || *action.predicted_gain >= without * (1 + least / action.neighbours);
  if (*action.predicted_gain < kLeastGain) {
    action.predicted_gain = gain_with_set_ups(together, device, *action.predicted_gain);
  }
  return verdict(contributes && *action.predicted_gain >= kLeastGain, Reason::under_occupied,
                 Reason::too_little_gain);
}

/// Whether the jobs that wait are too few to fill the GPU after these, and would gain less there.
bool Scheduler::is_last_round(const Jobs& residents, const Device& device) const {
  double seconds = 0;
  for (const JobIndex job : residents) {
    seconds += seconds_left(job, device);
  }
  return queue_.seconds_in_turn() < seconds * static_cast<double>(restrictions_.gpus_in_use());
}

/// In turn, the GPU idles while each job is set up. Together, it has the others' work to do.
double Scheduler::gain_with_set_ups(const Jobs& jobs, const Device& device, double gain) const {
  double running = 0;
  double setting_up = 0;
  for (const JobIndex job : jobs) {
    const Profile& profile = estimate_of(job, device)->profile;
    running += seconds_alone(jobs_[job].needs.work, profile);
    setting_up += profile.setup_seconds;
  }
  return running > 0 ? (running + setting_up) / std::max(running / gain, setting_up) : gain;
}

std::optional<Reason> Scheduler::obstacle_to_sharing(JobIndex job, const Device& device,
                                                     const Jobs& residents) const {
  // Whatever keeps the first job from sharing also kept it from getting company.
  const JobIndex resident = residents.front();
  if (!jobs_[job].needs.may_share || !jobs_[resident].needs.may_share ||
      jobs_[job].needs.isolation_group != jobs_[resident].needs.isolation_group) {
    return Reason::does_not_share;
  }
  const JobNeeds& needs = jobs_[job].needs;
  if (needs.is_command != jobs_[resident].needs.is_command) {
    return Reason::other_process;
  }
  const bool own_process = needs_own_process(job, device);
  if (own_process && device.spec.is_exclusive && !needs.uses_mps) {
    return Reason::one_process;
  }
  if (needs_profile(job) &&
      (estimate_of(job, device) == nullptr || estimate_of(resident, device) == nullptr)) {
    return Reason::unprofiled;
  }
  if (own_process != needs_own_process(resident, device)) {
    return Reason::other_process;
  }
  if (own_process && !needs.is_command && std::ssize(residents) >= device.spec.cores) {
    return Reason::no_free_core;
  }
  return std::nullopt;
}

bool Scheduler::joins_a_pass(JobIndex job, const Device& device, const Jobs& residents) const {
  const size_t batches = jobs_[job].needs.trunk_batches;
  return batches != 0 && std::ranges::any_of(residents, [&](JobIndex resident) {
           const auto said = device.sharing.find(resident);
           return jobs_[resident].needs.trunk_batches == batches && said != device.sharing.end() &&
                  said->second.has_pass;
         });
}

bool Scheduler::memory_fits(const Jobs& jobs, const Device& device) const {
  const auto capacity = static_cast<double>(device.spec.gpu.value().memory_bytes);
  std::vector<size_t> datasets;
  std::set<uint64_t> shared;
  int64_t bytes = 0;
  for (const JobIndex job : jobs) {
    const JobNeeds& needs = jobs_[job].needs;
    const bool own_process = needs_own_process(job, device);
    bytes += estimate_of(job, device)->profile.memory_bytes + (own_process ? kProcessBytes : 0);
    if (const auto said = device.sharing.find(job); said != device.sharing.end()) {
      for (const SharedBytes& part : said->second.memory) {
        bytes -= shared.insert(part.key).second ? 0 : part.bytes;
      }
    }
    const bool resident = static_cast<double>(needs.dataset_bytes) <= kResidentShare * capacity;
    if (resident && (own_process || std::ranges::count(datasets, needs.dataset) == 0)) {
      datasets.push_back(needs.dataset);
      bytes += needs.dataset_bytes;
    }
  }
  return static_cast<double>(bytes) <= usable_gpu_bytes(device.spec);
}

/// Whether a running job would have come after a waiting one, had there been room for both.
bool Scheduler::yields_to(JobIndex resident, JobIndex job) const {
  const JobNeeds& theirs = jobs_[resident].needs;
  const JobNeeds& ours = jobs_[job].needs;
  const Estimate* their_estimate = estimates_.reference(theirs.kind, theirs.on_gpu);
  const Estimate* our_estimate = estimates_.reference(ours.kind, ours.on_gpu);
  if (their_estimate != nullptr && our_estimate != nullptr) {
    const double their_seconds = seconds_alone(theirs.work, their_estimate->profile);
    const double our_seconds = seconds_alone(ours.work, our_estimate->profile);
    if (std::max(their_seconds, our_seconds) > kAlike * std::min(their_seconds, our_seconds)) {
      return their_seconds < our_seconds;
    }
  }
  return resident > job && (theirs.kind != ours.kind || theirs.threads != ours.threads ||
                            !ours.may_share || theirs.isolation_group != ours.isolation_group);
}

bool Scheduler::is_held_up_by_shorter_jobs(JobIndex job, DeviceIndex index) const {
  Jobs longer = devices_[index].jobs;
  return std::erase_if(longer, [&](JobIndex resident) { return yields_to(resident, job); }) > 0 &&
         consider_beside(job, index, longer).type == Action::Type::start;
}

/// The sum of speeds can rise while the run gets longer, if its longest job is slowed.
bool Scheduler::would_lengthen_tail(JobIndex job, const Device& device) const {
  const double seconds = seconds_left(job, device);
  if (std::ranges::none_of(device.jobs, [&](JobIndex resident) {
        return seconds_left(resident, device) > kTailRatio * seconds;
      })) {
    return false;
  }
  const double queued = std::max(
      seconds, queue_.seconds_in_turn() / static_cast<double>(restrictions_.gpus_in_use()));
  Jobs together = device.jobs;
  together.push_back(job);
  return seconds_to_finish(runners_of(together, device), queued - seconds) >
         kLeastDelay * seconds_to_finish(runners_of(device.jobs, device), queued);
}

/// Even after everything else that waits.
bool Scheduler::is_sooner_on_other_type(JobIndex job, const Device& device) const {
  const JobEntry& entry = jobs_[job];
  for (GpuTypeIndex type = kCpuType + 1; type < by_finish_.size() && !entry.state_type; ++type) {
    const Estimate* there = estimates_.find(entry.needs.kind, type);
    if (type == device.type || there == nullptr || by_finish_[type].empty()) {
      continue;
    }
    const Profile& ranked_by = estimates_.reference(entry.needs.kind, true)->profile;
    const double ahead =
        std::max(0.0, queue_.seconds_in_turn() - seconds_alone(entry.needs.work, ranked_by)) /
        static_cast<double>(by_finish_[type].size());
    const double end =
        seconds_until_free(type) + ahead + seconds_alone(entry.needs.work, there->profile);
    if (kAlike * end < seconds_left(job, device)) {
      return true;
    }
  }
  return false;
}

}  // namespace packrun
