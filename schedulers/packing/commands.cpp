// How commands share a device. Nothing is known of one but what can be measured from outside, and
// none is ever stopped to make room, since it might lose all its work.
#include <algorithm>
#include <bit>
#include <cmath>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

// Processes that take turns lose nothing by being more than the GPU needs, and they cover each
// other's start-ups. But each result comes later, so the busier they are, the fewer run at once:
// this many, times the odds that one of them leaves the GPU idle. Under MPS their kernels overlap.
constexpr double kCommandsByIdleOdds = 12;
constexpr double kMpsCommandsByIdleOdds = 48;
// A framework's helper threads add a little to a core, and hardly hold up a neighbour.
constexpr double kSpareCore = 0.75;
constexpr double kLeastGainKept = 0.98;
constexpr double kLeastSoloSeconds = 0.4;
constexpr double kLeastSharedSeconds = 2;

}  // namespace

const Scheduler::CommandKind& Scheduler::command_kind(JobIndex job, const Device& device) const {
  static const CommandKind kUnknown;
  const auto found = command_kinds_.find({jobs_[job].needs.kind, device.type});
  return found != command_kinds_.end() ? found->second : kUnknown;
}

int Scheduler::command_cores(JobIndex job, const Device& device) const {
  return std::max(cores_of(job),
                  static_cast<int>(std::ceil(command_kind(job, device).load.cores - kSpareCore)));
}

bool Scheduler::host_memory_fits(JobIndex job, const Jobs& residents, const Device& device) const {
  int64_t bytes = command_kind(job, device).load.host_bytes;
  for (const JobIndex resident : residents) {
    bytes += command_kind(resident, device).load.host_bytes;
  }
  return device.spec.host_bytes == 0 ||
         static_cast<double>(bytes) <=
             kUsableMemoryShare * static_cast<double>(device.spec.host_bytes);
}

Action Scheduler::consider_command(Action action, const Device& device,
                                   const Jobs& residents) const {
  const auto verdict = [&](Reason reason, Action::Type type = Action::Type::wait) {
    action.type = type;
    action.reason = reason;
    return action;
  };
  Jobs together = residents;
  together.push_back(action.job);
  const auto count = static_cast<int>(together.size());
  int cores = 0;
  int64_t gpu_bytes = 0;
  double busy = 0;
  bool is_held_down = false;
  for (const JobIndex job : together) {
    const CommandKind& kind = command_kind(job, device);
    cores += command_cores(job, device);
    gpu_bytes += kind.load.gpu_bytes;
    busy += kind.load.busy.value_or(1) / count;
    is_held_down = is_held_down || count > kind.most_together;
  }
  if (static_cast<double>(gpu_bytes) > usable_gpu_bytes(device.spec)) {
    return verdict(Reason::too_little_memory);
  }
  if (!host_memory_fits(action.job, residents, device)) {
    return verdict(Reason::too_little_host_memory);
  }
  if (is_held_down) {
    return verdict(Reason::fewer_than_before);
  }
  if (!policy_.asks_cost_model) {
    return verdict(Reason::fixed_count, Action::Type::start);
  }
  const std::optional<Prediction> with = estimates_.predict(device.type, mix_of(together));
  if (!with) {
    return verdict(Reason::no_busy_share);
  }
  action.predicted_gain = with->gain;
  action.load = CommandLoad{.busy = busy};
  const double without = estimates_.predict(device.type, mix_of(residents)).value().gain;
  const double by_odds =
      jobs_[action.job].needs.uses_mps ? kMpsCommandsByIdleOdds : kCommandsByIdleOdds;
  if (with->gain < std::max(kLeastGain, kLeastGainKept * without) ||
      (count - 1) * busy >= by_odds * (1 - busy)) {
    return verdict(Reason::busy_enough);
  }
  return cores > device.spec.cores ? verdict(Reason::no_free_core)
                                   : verdict(Reason::idle_in_between, Action::Type::start);
}

void Scheduler::on_command_measured(JobIndex job, const CommandLoad& load, bool is_of_gpu) {
  const JobEntry& entry = jobs_[job];
  const DeviceIndex index = entry.device.value();
  const Device& device = devices_[index];
  CommandKind& kind = command_kinds_[{entry.needs.kind, device.type}];
  const bool is_alone = is_of_gpu && !had_company(job);
  const bool is_first = is_alone && being_profiled_.erase(job) > 0;
  kind.load.host_bytes = std::max(kind.load.host_bytes, load.host_bytes);
  kind.load.gpu_bytes = std::max(kind.load.gpu_bytes, load.gpu_bytes / entry.peak_jobs_on_device);
  if (is_alone || !device.spec.gpu) {
    kind.load.cores = load.cores;
  }
  changed_.insert(index);
  if (!is_alone) {
    return;
  }
  const bool was_unknown = estimate_of(job, device) == nullptr;
  kind.load.busy = load.busy;
  kind.seconds = std::max(kind.seconds, kind.timed == 0 ? now_ - entry.started_at : 0);
  publish(entry.needs.kind, device.type);
  has_all_changed_ = true;
  if (is_first && load.busy && (was_unknown || now_ - entry.started_at > 1)) {
    actions_.push_back({.type = Action::Type::measure,
                        .job = job,
                        .device = index,
                        .reason = Reason::measured_alone,
                        .load = load});
  }
}

std::optional<Profile> Scheduler::on_command_done(JobIndex job) {
  const JobEntry& entry = jobs_[job];
  const Device& device = devices_[entry.device.value()];
  CommandKind& kind = command_kinds_[{entry.needs.kind, device.type}];
  // What its neighbours cost it, as far as the cost model knows.
  const double speed = entry.slowest_speed;
  kind.seconds += ((now_ - entry.started_at) * speed - kind.seconds) / ++kind.timed;
  if (!std::has_single_bit(static_cast<unsigned>(kind.timed))) {
    return std::nullopt;
  }
  publish(entry.needs.kind, device.type);
  return profile_of(kind.load, kind.seconds);
}

void Scheduler::publish(KindIndex kind, GpuTypeIndex type) {
  const CommandKind& known = command_kinds_[{kind, type}];
  estimates_.forget(kind, type);
  estimates_.learn(kind, type, profile_of(known.load, known.seconds));
  queue_.rerank(kind);
}

/// The job that was measured alone shows what company costs, by the steps that it logs. Others of
/// its kind may have steps of another size.
void Scheduler::on_command_progress(JobIndex job, const ProgressReport& report) {
  JobEntry& entry = jobs_[job];
  const DeviceIndex index = entry.device.value();
  const Device& device = devices_[index];
  entry.has_progressed = true;
  const bool all_work =
      std::ranges::all_of(device.jobs, [&](JobIndex each) { return jobs_[each].has_progressed; });
  // While its neighbours only start up, it still has the GPU to itself.
  const bool is_solo = entry.starts_alone && std::ranges::none_of(device.jobs, [&](JobIndex each) {
                         return each != job && jobs_[each].has_progressed;
                       });
  const size_t company = is_solo ? 1 : device.jobs.size();
  if (!entry.starts_alone || (!is_solo && !all_work) || !entry.paced_from ||
      entry.paced_among != company) {
    entry.paced_from = is_solo || all_work ? std::optional(report) : std::nullopt;
    entry.paced_among = company;
    return;
  }
  const double seconds = report.seconds - entry.paced_from->seconds;
  if (seconds < (is_solo ? kLeastSoloSeconds : kLeastSharedSeconds)) {
    return;
  }
  const double rate =
      static_cast<double>(report.steps_done - entry.paced_from->steps_done) / seconds;
  entry.paced_from = report;
  if (is_solo) {
    entry.solo_rate = std::max(entry.solo_rate, rate);
    return;
  }
  const Mix mix = mix_of(device.jobs);
  if (entry.solo_rate <= 0 || rate <= 0 || mix.entries().size() > 1) {
    return;
  }
  const double gain = static_cast<double>(company) * rate / entry.solo_rate;
  entry.losing_readings = gain < 1 ? entry.losing_readings + 1 : 0;
  const bool loses = policy_.asks_cost_model && entry.losing_readings == 2;
  if (loses) {
    command_kinds_[{entry.needs.kind, device.type}].most_together = 1;
  }
  if (reported_mixes_.emplace(device.type, mix).second || loses) {
    const std::optional<Prediction> prediction = estimates_.predict(device.type, mix);
    actions_.push_back(
        {.type = Action::Type::measure,
         .job = job,
         .device = index,
         .reason = loses ? Reason::does_not_pay : Reason::measured,
         .neighbours = static_cast<int>(company) - 1,
         .predicted_gain = prediction ? std::optional(prediction->gain) : std::nullopt,
         .measured_gain = gain});
  }
}

}  // namespace packrun
