#include "runner/node/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "runner/job/setting_views.h"

namespace packrun {
namespace {

constexpr double kWatchSeconds = 0.1;

double standstill_limit(const Settings& settings) {
  const RunLimits limits(settings);
  return std::min(limits.hang_seconds, limits.timeout_seconds);
}

/// For an order that concerns a job that has started.
std::optional<uint64_t> running_job_of(const Message& order) {
  if (const auto* verdict = std::get_if<Verdict>(&order)) {
    return verdict->index;
  }
  const auto* stop = std::get_if<StopJob>(&order);
  return stop != nullptr ? std::optional(stop->index) : std::nullopt;
}

}  // namespace

double WorkerPool::Slot::limit_of(uint64_t job) const {
  for (const JobDeadlines* guests : {&jobs, &probes, &preloads}) {
    if (const auto found = guests->find(job); found != guests->end()) {
      return found->second;
    }
  }
  return Watchdog::kOwnCodeSeconds;
}

WorkerPool::WorkerPool(RunDirectory directory, int rank, std::unique_ptr<WorkerProcess> spare)
    : directory_(std::move(directory)), rank_(rank), spare_(std::move(spare)) {}

WorkerPool::~WorkerPool() {
  for (Slot& slot : slots_) {
    if (slot.process) {
      slot.process->kill();
    }
  }
}

void WorkerPool::deliver(const Message& order) {
  if (const std::optional<uint64_t> job = running_job_of(order)) {
    for (Slot& slot : slots_) {
      if (slot.jobs.contains(*job)) {
        slot.process->send(order);
      }
    }
    return;
  }
  const auto* start = std::get_if<StartJob>(&order);
  Slot& slot = start != nullptr ? slot_for(start->gpu, !start->own_process)
                                : slot_for(std::get<PreloadJob>(order).gpu, true);
  if (start != nullptr && start->wants_new_worker && slot.orders > 0 && slot.is_idle()) {
    slot = Slot{slot.gpu, slot.has_lanes};
  }
  if (!slot.process && !launch(slot, order)) {
    return;
  }
  ++slot.orders;
  if (start != nullptr) {
    (start->probe_only ? slot.probes : slot.jobs)[start->index] =
        standstill_limit(start->job.settings);
    slot.preloads.erase(start->index);
  } else {
    const auto& hint = std::get<PreloadJob>(order);
    slot.preloads = {{hint.index, standstill_limit(hint.job.settings)}};
  }
  slot.process->send(order);
}

std::vector<Message> WorkerPool::poll(std::chrono::microseconds timeout) {
  std::vector<pollfd> descriptors;
  for (const Slot& slot : slots_) {
    if (slot.process) {
      slot.process->add_readiness(descriptors);
    }
  }
  std::vector<Message> messages = std::exchange(refusals_, {});
  wait_for(descriptors, messages.empty() ? timeout : std::chrono::microseconds(0));
  auto descriptor = descriptors.begin();
  for (Slot& slot : slots_) {
    if (!slot.process) {
      continue;
    }
    const bool is_ready = descriptor[0].revents != 0 || descriptor[1].revents != 0;
    descriptor += 2;
    if (is_ready) {
      collect(slot, messages);
    }
  }
  if (std::any_of(messages.begin(), messages.end(), [](const Message& message) {
        const auto* set_back = std::get_if<JobSetBack>(&message);
        return set_back != nullptr && set_back->setback == RetryCause::out_of_memory;
      })) {
    end_idle_gpu_workers();
  }
  watch();
  return messages;
}

WorkerPool::Slot& WorkerPool::slot_for(int gpu, bool has_lanes) {
  for (Slot& slot : slots_) {
    const bool has_room = has_lanes || slot.is_idle();
    if (slot.gpu == gpu && slot.has_lanes == has_lanes && has_room) {
      return slot;
    }
  }
  return slots_.emplace_back(Slot{gpu, has_lanes});
}

/// Each holds a context and cached data, which the job that ran out of memory may need.
void WorkerPool::end_idle_gpu_workers() {
  for (Slot& slot : slots_) {
    if (slot.gpu != kCpu && slot.is_idle()) {
      slot = Slot{slot.gpu, slot.has_lanes};
    }
  }
}

bool WorkerPool::launch(Slot& slot, const Message& order) {
  try {
    slot.process = spare_ ? std::move(spare_) : std::make_unique<WorkerProcess>(slot.has_lanes);
  } catch (const std::exception& error) {
    refusals_.emplace_back(Interrupted{host_name() + ": " + error.what()});
    if (const auto* start = std::get_if<StartJob>(&order)) {
      refusals_.push_back(start->probe_only ? Message(ProbeEnded{start->index})
                                            : JobStopped{start->index});
    }
    return false;
  }
  slot.process->log().write_to(directory_.logs() /
                               fmt::format("rank{}-worker{}.log", rank_, &slot - slots_.data()));
  slot.process->send(AssignWorker{slot.gpu, slot.has_lanes, directory_.root});
  return true;
}

void WorkerPool::watch() {
  const auto now = std::chrono::steady_clock::now();
  const double seconds = std::chrono::duration<double>(now - last_watch_).count();
  if (seconds < kWatchSeconds) {
    return;
  }
  last_watch_ = now;
  for (Slot& slot : slots_) {
    if (slot.is_idle()) {
      slot.watchdog = {};
    } else if (!slot.hang) {
      slot.hang = slot.watchdog.look(
          slot.process->whereabouts(), std::min(seconds, Watchdog::kLongestGapSeconds),
          slot.is_shared(), [&](uint64_t job) { return slot.limit_of(job); });
      if (slot.hang) {
        slot.process->kill();
      }
    }
  }
}

void WorkerPool::collect(Slot& slot, std::vector<Message>& messages) const {
  for (Message& message : slot.process->exchange()) {
    if (const auto* ended = std::get_if<JobEnded>(&message)) {
      slot.jobs.erase(ended->index);
    } else if (const auto* set_back = std::get_if<JobSetBack>(&message)) {
      slot.jobs.erase(set_back->index);
    } else if (const auto* stopped = std::get_if<JobStopped>(&message)) {
      slot.jobs.erase(stopped->index);
    } else if (const auto* probe = std::get_if<ProbeEnded>(&message)) {
      slot.probes.erase(probe->index);
    } else if (const auto* refusal = std::get_if<Interrupted>(&message)) {
      slot.refusal = refusal->error;
      slot.process->kill();
      continue;
    }
    messages.push_back(std::move(message));
  }
  if (slot.process->has_died()) {
    report_death(slot, messages);
  }
}

void WorkerPool::report_death(Slot& slot, std::vector<Message>& messages) const {
  WorkerDied death = death_of(slot);
  if (lacked_memory(slot)) {
    for (const uint64_t job : death.jobs) {
      messages.emplace_back(JobSetBack{job, RetryCause::out_of_memory, death.message});
    }
  } else if (!death.jobs.empty()) {
    messages.emplace_back(std::move(death));
  }
  for (const auto& probe : slot.probes) {
    messages.emplace_back(ProbeEnded{probe.first});
  }
  slot = Slot{slot.gpu, slot.has_lanes};
}

/// Whether a dead worker would have lived with fewer others beside it.
bool WorkerPool::lacked_memory(const Slot& slot) const {
  if (slot.refusal.empty()) {
    return !slot.has_lanes && !slot.hang && slot.process->ending().ran_out_of_memory;
  }
  return slot.refusal.find("out of memory") != std::string::npos &&
         std::ranges::any_of(slots_, [&](const Slot& other) {
           return &other != &slot && other.gpu == slot.gpu && other.process &&
                  other.process->whereabouts().has_device;
         });
}

WorkerDied WorkerPool::death_of(Slot& slot) {
  WorkerProcess& process = *slot.process;
  const ChildProcess::Ending& ending = process.ending();
  WorkerDied death{.message = process.cause_of_death(slot.hang ? slot.hang->description : "")};
  if (!slot.refusal.empty()) {
    death = {WorkerDied::Cause::no_device, slot.refusal};
  } else if (!slot.hang && ending.was_killed && !ending.ran_out_of_memory) {
    death.cause = WorkerDied::Cause::killed;
  } else if (!process.whereabouts().has_device && !ending.ran_out_of_memory) {
    death.cause = WorkerDied::Cause::no_device;
    death.message = fmt::format("a worker cannot start on {}: {}", host_name(), death.message);
  }
  for (const auto& job : slot.jobs) {
    death.jobs.push_back(job.first);
  }
  const uint64_t named = slot.hang ? slot.hang->job : process.whereabouts().crashed_in.load();
  death.suspect = named != WorkerActivity::kNoJob ? std::optional(named) : std::nullopt;
  death.hung = slot.hang.has_value();
  // An earlier job may have damaged the process, but hardly so that it hangs in this one.
  death.is_certain = slot.orders == 1 ||
                     (!slot.is_shared() && death.suspect && slot.hang && slot.jobs.contains(named));
  return death;
}

}  // namespace packrun
